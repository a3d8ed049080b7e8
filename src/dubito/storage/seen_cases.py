"""What a model remembers of its cases. None of it is an image, a name or a path."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from dubito.data.cases import Case, unit_indices
from dubito.data.names import folded
from dubito.data.patients import patient_key
from dubito.data.sites import site_of
from dubito.data.sketches import VIEWS, WORDS, are_known, reach_among
from dubito.decision.evidence import HeldOut, LabelledEvidence
from dubito.decision.policy import Policy
from dubito.readers.parts import Gathered
from dubito.support.manifests import under

_SKETCHED_ROLES = ("fit", "tune", "calibration")  # a copy of several takes the first
_BY_ROLE = ("hashes", "sketches", "patients")
_ANY_SITE = "*"

Certified = tuple[Policy, HeldOut]  # a policy, and the evidence that it rests on
Sites = Sequence[str | None]  # of each case, for those whose own rows name none


@dataclass(frozen=True)
class CaseIndex:
    """Salted hashes by role, to find a model's test cases, training images and training patients.

    Sketches find altered copies of the images that it has used. Models of format 1 have none, and
    only those of format 3 know their patients.
    """

    salt: bytes
    hashes: Mapping[str, np.ndarray]
    sketches: Mapping[str, np.ndarray] = field(default_factory=dict)  # (N, WORDS), sorted
    patients: Mapping[str, np.ndarray] = field(default_factory=dict)

    @classmethod
    def of(cls, cases: Sequence[Case]) -> "CaseIndex":
        digests = "".join(sorted(case.digest or "" for case in cases))
        salt = hashlib.sha256(digests.encode()).digest()  # unguessable, yet the same in a rerun
        return cls(salt, {}).including(cases, [None] * len(cases))

    def including(self, cases: Sequence[Case], sites: Sites) -> "CaseIndex":
        """With these cases too, each under its present role alone."""
        placed = [case for case in cases if case.role]
        hashes = {
            role: np.setdiff1d(old, self._images(placed)) for role, old in self.hashes.items()
        }
        for role in sorted({str(case.role) for case in placed}):
            new = self._images(case for case in placed if case.role == role)
            hashes[role] = np.union1d(hashes.get(role, new), new)
        sketches, patients = dict(self.sketches), dict(self.patients)
        for role in _SKETCHED_ROLES:
            if len(new := _sketches(case for case in placed if case.role == role)[:, 0]):
                sketches[role] = np.unique(np.vstack([sketches.get(role, new), new]), axis=0)
            new = self._hash(
                key
                for case, site in zip(cases, sites, strict=True)
                if case.role == role
                for key in _patient_keys(case, [site_of(case) or site or "", _ANY_SITE])
            )
            patients[role] = np.union1d(patients.get(role, new), new)
        return CaseIndex(self.salt, hashes, sketches, patients)

    def roles(self, cases: Sequence[Case]) -> list[str | None]:
        """Each surveyed case's role in the model, or that of the image it is a copy of, or None."""
        hashes, roles = self._images(cases), np.full(len(cases), None)
        for role, known in self.hashes.items():
            roles[np.isin(hashes, known)] = role
        rows = [i for i, case in enumerate(cases) if case.sketch and roles[i] is None]
        roles[np.array(rows, int)] = self.roles_of_copies(_sketches(cases[i] for i in rows))
        return roles.tolist()

    def roles_of_copies(self, sketches: np.ndarray) -> np.ndarray:
        """For each sketch, the role of the image that it shows, or None."""
        roles = np.full(len(sketches), None)
        for role in filter(self.sketches.__contains__, reversed(_SKETCHED_ROLES)):
            roles[are_known(sketches, self.sketches[role], self._reach)] = role
        return roles

    def has_seen(self, cases: Sequence[Case], sites: Sites, roles: Sequence[str]) -> np.ndarray:
        """Whether each case, a copy of it or another case of its patient had one of these roles.

        Hospitals number their patients alike, so two named sites never share a patient.
        """
        known = {x for role in roles for x in self.patients.get(role, np.zeros(0)).tolist()}
        is_seen = np.array([role in roles for role in self.roles(cases)], bool)
        for row, (case, site) in enumerate(zip(cases, sites, strict=True)):
            places = [own, ""] if (own := site_of(case) or site) else [_ANY_SITE]
            is_seen[row] |= not known.isdisjoint(self._hash(_patient_keys(case, places)).tolist())
        units = unit_indices(cases)
        return np.isin(units, units[is_seen])

    @cached_property
    def _reach(self) -> float:
        return reach_among(np.vstack(list(self.sketches.values())))

    def _images(self, cases: Iterable[Case]) -> np.ndarray:
        return self._hash(case.digest or "" for case in cases)

    def _hash(self, texts: Iterable[str]) -> np.ndarray:
        salted = (hashlib.sha256(self.salt + x.encode(errors="surrogatepass")) for x in texts)
        return np.frombuffer(b"".join(each.digest()[:8] for each in salted), "<i8")


def _patient_keys(case: Case, sites: Sequence[str]) -> list[str]:
    """A case of several files stands for its patient, where no other is named."""
    patient = case.group or (case.path if isinstance(case.source, Gathered) else None)
    return [f"{folded(site)}\0{patient_key(patient)}" for site in sites] if patient else []


def _sketches(cases: Iterable[Case]) -> np.ndarray:
    joined = b"".join(case.sketch for case in cases if case.sketch)
    return np.frombuffer(joined, "<i8").reshape(-1, VIEWS, WORDS)


@dataclass(frozen=True)
class SeenCases:
    index: CaseIndex
    held_out: Mapping[tuple[str | None, int], HeldOut]  # by `Policy.key`

    @classmethod
    def of(cls, index: CaseIndex, certified: Iterable[Certified]) -> "SeenCases":
        return cls(index, {policy.key: evidence for policy, evidence in certified})

    def to_arrays(self, policies: Sequence[Policy]) -> dict[str, np.ndarray]:
        parts = {name: getattr(self.index, name) for name in _BY_ROLE}
        for number, policy in enumerate(policies):
            for role, cases in self.held_out[policy.key]._asdict().items():
                parts[_prefix(number) + role] = cases.to_arrays()
        arrays = {f"{part}.{name}": x for part, named in parts.items() for name, x in named.items()}
        return {"salt": np.frombuffer(self.index.salt, np.uint8), **arrays}

    @classmethod
    def from_arrays(
        cls, arrays: Mapping[str, np.ndarray], policies: Sequence[Policy]
    ) -> "SeenCases":
        def held_out(number: int) -> HeldOut:
            roles = (under(f"{_prefix(number)}{role}.", arrays) for role in HeldOut._fields)
            return HeldOut(*map(LabelledEvidence.from_arrays, roles))

        return cls(
            CaseIndex(arrays["salt"].tobytes(), *(under(f"{x}.", arrays) for x in _BY_ROLE)),
            {policy.key: held_out(number) for number, policy in enumerate(policies)},
        )


def _prefix(policy: int) -> str:
    """The first policy's evidence lies where format 1 has it."""
    return f"policy.{policy}." if policy else ""
