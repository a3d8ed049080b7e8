"""Every method, by the name that users choose it with."""

from dubito.heads.base import Head
from dubito.heads.multiscale import Multiscale
from dubito.heads.papers.aleatoric import Aleatoric
from dubito.heads.papers.card import Card
from dubito.heads.papers.deep_ensemble import DeepEnsemble
from dubito.heads.papers.ladine import Ladine
from dubito.heads.papers.mc_dropout import McDropout
from dubito.heads.papers.sevit import Sevit
from dubito.heads.papers.softmax import Softmax
from dubito.heads.provable import Provable
from dubito.heads.robust import Robust
from dubito.support.errors import DubitoError

METHODS: dict[str, type[Head]] = {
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


def method_named(name: str) -> type[Head]:
    if name not in METHODS:
        raise DubitoError(f"Unknown method {name!r}. Choose one of: {', '.join(METHODS)}.")
    return METHODS[name]
