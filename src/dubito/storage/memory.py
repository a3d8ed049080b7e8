"""What a model remembers of its cases. None of it is an image, a name or a path."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from dubito.data.cases import Case
from dubito.decision.evidence import LabelledEvidence
from dubito.storage.folder import under


@dataclass(frozen=True)
class Roster:
    """Salted hashes of pixels by role, to find a model's test cases and training images."""

    salt: bytes
    hashes: Mapping[str, np.ndarray]

    @classmethod
    def of(cls, cases: Sequence[Case]) -> "Roster":
        digests = "".join(sorted(case.digest or "" for case in cases))
        salt = hashlib.sha256(digests.encode()).digest()  # unguessable, yet the same in a rerun
        return cls(salt, {}).including(cases)

    def including(self, cases: Sequence[Case]) -> "Roster":
        """With these cases too, each under its present role alone."""
        placed = [case for case in cases if case.role]
        hashes = {role: np.setdiff1d(old, self._hash(placed)) for role, old in self.hashes.items()}
        for role in sorted({str(case.role) for case in placed}):
            new = self._hash(case for case in placed if case.role == role)
            hashes[role] = np.union1d(hashes.get(role, new), new)
        return Roster(self.salt, hashes)

    def roles(self, cases: Sequence[Case]) -> list[str | None]:
        """Each surveyed case's role in the model: fit, tune, calibration, test or None."""
        hashes, roles = self._hash(cases), np.full(len(cases), None)
        for role, known in self.hashes.items():
            roles[np.isin(hashes, known)] = role
        return roles.tolist()

    def _hash(self, cases: Iterable[Case]) -> np.ndarray:
        salted = (hashlib.sha256(self.salt + (case.digest or "").encode()) for case in cases)
        return np.frombuffer(b"".join(each.digest()[:8] for each in salted), "<i8")


@dataclass(frozen=True)
class Memory:
    """The held-out evidence lets new targets be certified without the images."""

    roster: Roster
    tune: LabelledEvidence
    calibration: LabelledEvidence

    def to_arrays(self) -> dict[str, np.ndarray]:
        parts = {
            "hashes": self.roster.hashes,
            "tune": self.tune.to_arrays(),
            "calibration": self.calibration.to_arrays(),
        }
        arrays = {f"{part}.{name}": x for part, named in parts.items() for name, x in named.items()}
        return {"salt": np.frombuffer(self.roster.salt, np.uint8), **arrays}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> "Memory":
        return cls(
            Roster(arrays["salt"].tobytes(), under("hashes.", arrays)),
            LabelledEvidence.from_arrays(under("tune.", arrays)),
            LabelledEvidence.from_arrays(under("calibration.", arrays)),
        )
