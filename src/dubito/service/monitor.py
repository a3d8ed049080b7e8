"""What a store's model has done, by week and by scanner."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any

from dubito.decision.audit import FALSE_ALARM_CHANCE
from dubito.evaluation.auditing import Checked, check_promises
from dubito.service.answering import model_id
from dubito.service.auditing import Reviewed, audited, reviewed_answers
from dubito.service.store import Store

if TYPE_CHECKING:  # an export is served without PyTorch
    from dubito.model.model import Model


@dataclass
class Tally:
    cases: int = 0
    accepted: int = 0
    drifted: int = 0  # answered while the alarm was on
    unlabelled: int = 0  # of those that await a review
    reasons: Counter[str] = field(default_factory=Counter)
    in_audit: list[Reviewed] = field(default_factory=list)

    def add(self, case: Reviewed) -> None:
        answer = case.answer
        self.cases += 1
        self.accepted += answer.is_accepted
        self.drifted += answer.has_drifted
        self.reasons.update({row["reason"].partition(":")[0] for row in answer.rows} - {""})
        if answer.awaits_review:
            self.unlabelled += len(case.labels) < len(answer.rows)
            self.in_audit.append(case)

    def promises(self, model: "Model") -> list[Checked]:
        """None while no case has been drawn."""
        rows, readings = audited(self.in_audit)
        policies = [policy for policy in model.record.policies if policy.id == model_id(model)]
        if not any(row["audit"] for row in rows.values()):
            return []
        return check_promises(model.record, policies, rows, readings).promises


def figures(store: Store, model: "Model") -> dict[str, Any]:
    whole, is_alarmed = Tally(), False
    weeks: dict[str, Tally] = defaultdict(Tally)
    scanners: dict[str, Tally] = defaultdict(Tally)
    for case in reviewed_answers(store, [model_id(model)]):
        day = datetime.fromisoformat(case.answer.time).astimezone().date()
        monday = day - timedelta(day.weekday())
        for tally in (whole, weeks[monday.isoformat()], scanners[case.answer.case.scanner]):
            tally.add(case)
        is_alarmed = case.answer.has_drifted
    return {
        "id": model_id(model),
        "is_certified": any(policy.certified for policy in model.record.policies),
        "confidence": f"{1 - 2 * FALSE_ALARM_CHANCE:.0%}",
        "whole": whole,
        "is_alarmed": is_alarmed,
        "weeks": sorted(weeks.items(), reverse=True),
        "scanners": sorted(scanners.items()),
        "waiting": store.record.waiting(),
        "unsent": store.record.unsent(),
        "skipped": store.record.skipped(),
        "size": store.record.size(),
    }
