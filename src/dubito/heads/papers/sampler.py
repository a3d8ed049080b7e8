"""A diffusion sampler together with its bank of noise."""

from pydantic import Field, PositiveInt
from torch import Tensor, nn

from dubito.heads.papers import diffusion
from dubito.heads.papers.noise import antithetic_normal, even_normal
from dubito.support.frozen import Frozen


class SamplerOptions(Frozen):
    draws: PositiveInt = 20
    steps: int = Field(25, ge=2, le=diffusion.T)
    ancestral: bool = False  # Algorithm 1, with fresh noise at every step


class Sampler(nn.Module):
    noise: Tensor

    def __init__(self, members: int, classes: int, options: SamplerOptions) -> None:
        super().__init__()
        self.options = options
        if options.ancestral:
            noise = antithetic_normal(options.steps, members, options.draws, classes)
        else:
            noise = even_normal(members, options.draws, classes)
        self.register_buffer("noise", noise)

    def forward(self, denoise: diffusion.Denoiser, m: Tensor) -> Tensor:
        """Draws (N, K, M, C), from prior means (N, K, 1, C)."""
        if self.options.ancestral:
            return diffusion.sample_ancestral(denoise, m, self.noise)
        return diffusion.sample_flow(denoise, m, self.noise, self.options.steps)

    def exactly(self, logits: Tensor, m: Tensor) -> Tensor:
        """Draws (N, K, M, C) under the closed-form denoiser, from logits and means (N, K, C)."""
        m = m.unsqueeze(2)
        return self(diffusion.exact_denoiser(logits.unsqueeze(2), m), m)
