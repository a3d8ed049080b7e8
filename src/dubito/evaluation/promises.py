"""How each of a model's promises fared on the evaluated cases."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dubito.decision.certificate import Promise
from dubito.decision.policy import Policy
from dubito.decision.risks import MissRisk, answers_of
from dubito.evaluation.intervals import Bootstrap
from dubito.evaluation.metrics import Outcomes, reported


def judge_promises(
    policies: Sequence[Policy], sites: Sequence[str | None], outcomes: Outcomes, seed: int
) -> list[dict[str, Any]]:
    """Each is judged on the cases of the sites that make it. `sites` are the cases' own."""
    made_at: dict[Promise, list[str | None]] = {}
    for policy in policies:
        for promise in policy.certificate.promises if policy.certified else ():
            made_at.setdefault(promise, []).append(policy.site)
    answers = answers_of(outcomes.predicted, outcomes.accepted)
    bootstrap, found = Bootstrap(outcomes.units, seed), []
    for promise, places in made_at.items():
        risk, here = promise.risk, np.array([site in places for site in sites])
        among = here & risk.condition(outcomes.labels, answers)
        events = here & risk.event(outcomes.labels, answers)
        described = {
            "name": risk.name,
            "kind": "sensitivity" if isinstance(risk, MissRisk) else "error",
            "promise": risk.promise,
            "tolerance": risk.tolerance,
            "guaranteed": promise.is_guaranteed,
            "limit": risk.limit,
        }
        counts = {"n": int(among.sum()), "wrong": int(events.sum())}
        found.append(described | counts | reported({"rate": bootstrap.rate(events, among)}))
    return found
