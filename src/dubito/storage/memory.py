"""What a model remembers of its cases. None of it is an image, a name or a path."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from dubito.data.cases import Case
from dubito.data.sketches import VIEWS, WORDS, are_known, reach_among
from dubito.decision.evidence import HeldOut, LabelledEvidence
from dubito.decision.policy import Policy
from dubito.decision.sites import Certified
from dubito.storage.folder import under

_SKETCHED_ROLES = ("fit", "tune", "calibration")  # a copy of several takes the first


@dataclass(frozen=True)
class Roster:
    """Salted hashes of pixels by role, to find a model's test cases and training images.

    Sketches find altered copies of the images that it has used. Models of format 1 have none.
    """

    salt: bytes
    hashes: Mapping[str, np.ndarray]
    sketches: Mapping[str, np.ndarray] = field(default_factory=dict)  # (N, WORDS), sorted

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
        sketches = dict(self.sketches)
        for role in _SKETCHED_ROLES:
            if len(new := _sketches(case for case in placed if case.role == role)[:, 0]):
                sketches[role] = np.unique(np.vstack([sketches.get(role, new), new]), axis=0)
        return Roster(self.salt, hashes, sketches)

    def roles(self, cases: Sequence[Case]) -> list[str | None]:
        """Each surveyed case's role in the model, or that of the image it is a copy of, or None."""
        hashes, roles = self._hash(cases), np.full(len(cases), None)
        for role, known in self.hashes.items():
            roles[np.isin(hashes, known)] = role
        reach = reach_among(np.vstack(list(self.sketches.values()))) if self.sketches else 0
        for role in filter(self.sketches.__contains__, _SKETCHED_ROLES):
            rows = [i for i, case in enumerate(cases) if case.sketch and roles[i] is None]
            copies = are_known(_sketches(cases[i] for i in rows), self.sketches[role], reach)
            roles[np.array(rows, int)[copies]] = role
        return roles.tolist()

    def _hash(self, cases: Iterable[Case]) -> np.ndarray:
        salted = (hashlib.sha256(self.salt + (case.digest or "").encode()) for case in cases)
        return np.frombuffer(b"".join(each.digest()[:8] for each in salted), "<i8")


def _sketches(cases: Iterable[Case]) -> np.ndarray:
    joined = b"".join(case.sketch for case in cases if case.sketch)
    return np.frombuffer(joined, "<i8").reshape(-1, VIEWS, WORDS)


@dataclass(frozen=True)
class Memory:
    roster: Roster
    held_out: Mapping[tuple[str | None, int], HeldOut]  # by `Policy.key`

    @classmethod
    def of(cls, roster: Roster, certified: Iterable[Certified]) -> "Memory":
        return cls(roster, {policy.key: evidence for policy, evidence in certified})

    def to_arrays(self, policies: Sequence[Policy]) -> dict[str, np.ndarray]:
        parts = {"hashes": self.roster.hashes, "sketches": self.roster.sketches}
        for number, policy in enumerate(policies):
            for role, cases in self.held_out[policy.key]._asdict().items():
                parts[_prefix(number) + role] = cases.to_arrays()
        arrays = {f"{part}.{name}": x for part, named in parts.items() for name, x in named.items()}
        return {"salt": np.frombuffer(self.roster.salt, np.uint8), **arrays}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], policies: Sequence[Policy]) -> "Memory":
        def held_out(number: int) -> HeldOut:
            roles = (under(f"{_prefix(number)}{role}.", arrays) for role in HeldOut._fields)
            return HeldOut(*map(LabelledEvidence.from_arrays, roles))

        return cls(
            Roster(arrays["salt"].tobytes(), under("hashes.", arrays), under("sketches.", arrays)),
            {policy.key: held_out(number) for number, policy in enumerate(policies)},
        )


def _prefix(policy: int) -> str:
    """The first policy's evidence lies where format 1 has it."""
    return f"policy.{policy}." if policy else ""
