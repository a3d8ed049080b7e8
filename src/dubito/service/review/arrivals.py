"""The cases to review in a store, as their answers come."""

from collections.abc import Iterator

from dubito.readers.parts import Gathered
from dubito.service.record import Answer
from dubito.service.review.worklist import ListedCase
from dubito.service.store import Store


class StoreArrivals:
    """Referred and drawn cases, in the order in which they were answered."""

    def __init__(self, store: Store, classes: tuple[str, ...]) -> None:
        self._store, self._classes = store, classes
        self._last = 0
        self._listed: set[str] = set()  # a new version takes the old one's place, whatever it says

    def __call__(self) -> Iterator[ListedCase]:
        for answer in self._store.record.latest_answers(after=self._last):
            self._last, case = answer.number, answer.case
            is_wanted = answer.awaits_review or case.id in self._listed
            # An earlier model may have had other classes, which the page could not offer.
            fits = all(f"p_{name}" in answer.rows[0] for name in self._classes)
            if is_wanted and fits and self._store.folder_of(case.id).exists():
                self._listed.add(case.id)
                yield self._listed_case(answer)

    def _listed_case(self, answer: Answer) -> ListedCase:
        rows = {row.get("finding") or "": row for row in answer.rows}
        files = self._store.files(answer.case, answer.files)
        return ListedCase(
            self._store.path_of(answer),
            rows,
            {finding for finding, row in rows.items() if row.get("audit")},
            Gathered(tuple(answer.files), tuple(files)) if answer.case.column else None,
            answer.case.column,
            is_random=answer.is_sampled,
            may_be_drawn=answer.share is not None,
            arrival=answer.number,
        )
