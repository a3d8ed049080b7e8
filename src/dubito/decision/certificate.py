"""What the calibration cases showed, and how to say it in plain words."""

from dubito.decision.learn_then_test import fewest_cases
from dubito.decision.targets import FAILURE_CHANCE, Targets
from dubito.support.frozen import Frozen


class Certificate(Frozen):
    """Counts from calibration. All but `cases` count one case per unit."""

    cases: int
    units: int
    units_by_class: dict[str, int]
    accepted: int = 0
    accepted_wrong: int = 0
    likely_needed: int | None = None  # an estimate of the units it would take, if none passed
    failure_chance: float = FAILURE_CHANCE

    def describe_success(self, targets: Targets) -> list[str]:
        promises = [f"at most {percent(targets.max_error)} of accepted cases are wrong"] + [
            f"at least {percent(rate)} of true {name} cases are either called {name} or referred"
            for name, rate in targets.sensitivity.items()
        ]
        return [
            f"With {percent(1 - self.failure_chance)} confidence, {', and '.join(promises)}.",
            f"Of {self.units:,} independent calibration cases the rule accepted {self.accepted:,} "
            f"({self.accepted / self.units:.0%}), with {self.accepted_wrong:,} wrong.",
        ]

    def describe_failure(self, targets: Targets) -> list[str]:
        sentences = [
            f"The targets could not be certified on {self.units:,} independent calibration cases, "
            "so every case is referred, with its prediction.",
            f"An error rate of {percent(targets.max_error)} takes at least "
            f"{fewest_cases(targets.max_error):,} accepted cases, if none of them is wrong.",
        ]
        sentences += [
            f"A sensitivity of {percent(rate)} takes at least {fewest_cases(1 - rate):,} {name} "
            f"cases, if none is missed; there were {self.units_by_class[name]:,}."
            for name, rate in targets.sensitivity.items()
        ]
        if self.likely_needed:
            sentences.append(
                f"Judging by its errors so far, this model needs about {self.likely_needed:,} "
                "calibration cases."
            )
        elif self.units >= fewest_cases(targets.max_error):
            sentences.append("Judging by the cases so far, more of the same are unlikely to help.")
        return [*sentences, "`dubito calibrate` can set looser targets or use other cases."]

    def describe_units(self) -> list[str]:
        """Copies of a picture make a unit too, so fewer units need not mean known patients."""
        unknown = "Cases with no known patient were taken to be independent."
        if self.units == self.cases:
            return [unknown]
        return [
            f"The {self.cases:,} calibration images fall into {self.units:,} groups, by patient or "
            "as copies, and one image of each was used. The rates are thus those of a random image "
            "from a new group, however many images it has.",
            unknown,
        ]


def percent(rate: float) -> str:
    return f"{100 * rate:.6g}%"
