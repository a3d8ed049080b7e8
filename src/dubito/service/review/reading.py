"""One reader at work: the cases before them, and where their reviews go."""

import threading
from collections.abc import Callable, Iterable
from typing import Any

from dubito.service.review.changes import Change, apply, state_of, summary
from dubito.service.review.export import BIAS_WARNING
from dubito.service.review.parts import version_of
from dubito.service.review.reviews import Review, ReviewDatabase, key
from dubito.service.review.worklist import ListedCase

_ANSWER = ("finding", "verdict", "label")
_HISTORY = (*_ANSWER, "note", "blind", "time")

Arrivals = Callable[[], Iterable[ListedCase]]  # the cases that are new since it was last called


class Reading:
    def __init__(
        self,
        cases: Iterable[ListedCase],
        database: ReviewDatabase,
        blind: bool = False,
        arrivals: Arrivals | None = None,
    ) -> None:
        """With `blind`, nothing that is sent holds a prediction or a file's name."""
        self.database, self.blind, self._arrivals = database, blind, arrivals
        # In an audit no case's answer is sent. A decision, a reason or a confidence would show
        # which cases were drawn, and a prediction would sway the label that is meant to check it.
        self.is_audit = False
        self.cases: dict[str, ListedCase] = {}  # by id
        self._by_path: dict[str, ListedCase] = {}
        self._lock = threading.Lock()
        self._add(cases)
        self._take_arrivals()

    def overview(self) -> dict[str, Any]:
        listed = self._take_arrivals()
        revision, reviewed = self.database.revision(), self._reviewed(since=0)
        unread = {"verdict": "open", "label": None, "note": "", "revision": 0}
        return {
            "blind": self.blind,
            "chosen_blind": self.database.chosen_blind(),
            "live": self._arrivals is not None,
            "reader": self.database.reader,
            "cases": [{"id": case.id, **reviewed.get(case.id, unread)} for case in listed],
            "last": next(reversed(reviewed), None),
            "revision": revision,
            "arrived": max((case.arrival for case in listed), default=0),
            "bias_warning": BIAS_WARNING,
        }

    def changes(self, since: int, arrived: int) -> dict[str, Any]:
        """The cases that were reviewed after a revision, or that came after an arrival."""
        new = [case for case in self._take_arrivals() if case.arrival > arrived]
        revision = self.database.revision()
        cases = {case.id: _summary(case, self._history(case)) for case in new}
        return {
            "revision": revision,
            "arrived": max((case.arrival for case in new), default=arrived),
            "cases": cases | self._reviewed(since),
        }

    def progress(self, case: ListedCase) -> dict[str, Any]:
        history = self._history(case)
        state = state_of(case, history).values()
        return _summary(case, history) | {
            "answers": [{name: getattr(r, name) for name in _ANSWER} for r in state],
            "history": [{name: getattr(r, name) for name in _HISTORY} for r in history],
            "disclosed": self.database.is_disclosed(case.file),
            "version": version_of(case),
        }

    def disclose(self, case: ListedCase) -> dict[str, Any]:
        """The case's names, and what the model made of it."""
        if self.blind:
            return {}
        self.database.disclose([case.file])
        names = {"name": case.name, "files": [file.name for file in case.files]}
        return names | ({} if self.is_audit else {"rows": [*case.rows.values()]})

    def record(self, case: ListedCase, change: Change) -> dict[str, int] | None:
        """Returns the change that would undo this one, unless this one changed nothing."""
        seen, history = self.database.revision(), self._history(case)
        reviews = apply(change, case, history, blind=not self.database.is_disclosed(case.file))
        if not reviews:
            return None
        revision = self.database.add(case.file, reviews, seen=seen)
        return {"restore": revision - 1, "revision": revision}

    def _add(self, cases: Iterable[ListedCase]) -> None:
        for case in cases:
            self.is_audit |= case.may_be_drawn or bool(case.audited)
            self.cases[case.id] = self._by_path[key(case.file)] = case

    def _take_arrivals(self) -> list[ListedCase]:
        """Returns every case so far."""
        with self._lock:
            if self._arrivals:
                self._add(self._arrivals())
            return list(self.cases.values())

    def _reviewed(self, since: int) -> dict[str, dict[str, Any]]:
        """The cases that the reader has changed after a revision, oldest change first."""
        changed = {}
        for path, history in self.database.histories(since).items():
            own = [review for review in history if review.reader == self.database.reader]
            if own and (case := self._by_path.get(path)):
                own = own if own[-1].parts == case.parts else self._history(case)
                changed[case.id] = _summary(case, own)
        return dict(sorted(changed.items(), key=lambda item: item[1]["revision"]))

    def _history(self, case: ListedCase) -> list[Review]:
        return self.database.history(case.file, case.files)


def _summary(case: ListedCase, history: list[Review]) -> dict[str, Any]:
    revision = history[-1].revision if history else 0
    return summary(state_of(case, history).values()) | {"revision": revision}
