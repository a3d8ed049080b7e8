"""One encoding of a set of cases, for several trainings on parts of it."""

from collections.abc import Sequence
from dataclasses import replace

import torch

from dubito.data.cases import Case, unit_indices
from dubito.encoders.features import Extractor
from dubito.encoders.taps import Tap
from dubito.heads.damage import resaved_name
from dubito.heads.optimisation import Examples
from dubito.storage.settings import Settings
from dubito.training.features import encode_cases

_WORTH_ENCODING_ALL = 0.25  # of the cases; for fewer, the feature cache serves


class SharedFeatures:
    """Stands in for `encode_cases` in the trainings of one method, encoder and seed.

    It saves more than the cache does: reading each image, and making its damaged copies.
    """

    def __init__(self, cases: Sequence[Case]) -> None:
        self._cases = cases
        self._place = {(case.path, case.digest): place for place, case in enumerate(cases)}
        self._held: dict[bool, tuple[list[Tap], Examples]] = {}  # without and with copies

    def __call__(
        self,
        extractor: Extractor,
        taps: Sequence[Tap],
        cases: Sequence[Case],
        description: str,
        settings: Settings,
        with_copies: bool = False,
    ) -> Examples:
        # Labels have shaped a fine-tuned encoder, and whole tokens are too large to copy.
        are_own = all((case.path, case.digest) in self._place for case in cases)  # and not parts
        if are_own and not settings.finetune and all(tap.is_pooled for tap in taps):
            for has_copies, (held, examples) in self._held.items():
                if has_copies >= with_copies and set(taps) <= set(held):
                    return self._part(examples, taps, cases, with_copies)
            if len(cases) >= _WORTH_ENCODING_ALL * len(self._cases):
                earlier, _ = self._held.pop(with_copies, ([], None))
                held = list(dict.fromkeys([*earlier, *taps]))
                examples = encode_cases(
                    extractor, held, self._cases, description, settings, with_copies
                )
                self._held[with_copies] = held, examples
                return self._part(examples, taps, cases, with_copies)
        return encode_cases(extractor, taps, cases, description, settings, with_copies)

    def _part(
        self, examples: Examples, taps: Sequence[Tap], cases: Sequence[Case], with_copies: bool
    ) -> Examples:
        """As `encode_cases` would give it for these cases alone."""
        new_place = torch.full((len(self._cases),), -1)
        new_place[[self._place[case.path, case.digest] for case in cases]] = torch.arange(
            len(cases)
        )
        owners = new_place[examples.cases]
        rows = ((owners >= 0) & ((examples.kinds == 0) | with_copies)).nonzero()[:, 0]
        rows = rows[owners[rows].argsort(stable=True)]
        names = {tap.name for tap in taps} | {resaved_name(t.name) for t in taps if with_copies}
        wanted = {name: values for name, values in examples.features.items() if name in names}
        part = replace(examples, features=wanted).subset(rows)
        units = torch.from_numpy(unit_indices(cases))[owners[rows]]
        damage = part.damage if with_copies else None
        return replace(part, units=units, copy_of=owners[rows], damage=damage)
