"""The plain classifier: the encoder and one linear head."""

from dubito.encoders.features import Features
from dubito.encoders.taps import FINAL
from dubito.heads.base import Head
from dubito.heads.optimisation import TrainingData
from dubito.support.frozen import Frozen
from dubito.uncertainty.samples import Samples


class Softmax(Head):
    class Options(Frozen):
        pass

    def learn(self, data: TrainingData) -> None:
        """The backbone's head is the whole method, and it is already fitted."""

    def sample(self, features: Features) -> Samples:
        return Samples.from_logits(self.backbone(features[FINAL.name]))
