"""Every method, by the name that users choose it with."""

from dubito.methods.aleatoric import Aleatoric
from dubito.methods.base import Method
from dubito.methods.card import Card
from dubito.methods.deep_ensemble import DeepEnsemble
from dubito.methods.ladine import Ladine
from dubito.methods.mc_dropout import McDropout
from dubito.methods.multiscale import Multiscale
from dubito.methods.provable import Provable
from dubito.methods.robust import Robust
from dubito.methods.sevit import Sevit
from dubito.methods.softmax import Softmax
from dubito.support.errors import DubitoError

METHODS: dict[str, type[Method]] = {
    "robust": Robust,
    "provable": Provable,
    "multiscale": Multiscale,
    "ladine": Ladine,
    "mc-dropout": McDropout,
    "aleatoric": Aleatoric,
    "softmax": Softmax,
    "deep-ensemble": DeepEnsemble,
    "sevit": Sevit,
    "card": Card,
}


def method_named(name: str) -> type[Method]:
    if name not in METHODS:
        raise DubitoError(f"Unknown method {name!r}. Choose one of: {', '.join(METHODS)}.")
    return METHODS[name]
