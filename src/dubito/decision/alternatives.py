"""Other promises that the same cases would certify, and the options that ask for them."""

import shlex
from collections.abc import Callable, Iterator

from dubito.data.task import Output
from dubito.decision.certificate import Alternative, Certificate
from dubito.decision.risks import in_grades, percent
from dubito.decision.targets import USUAL_SENSITIVITY, Targets

_USUAL_ERRORS = (0.02, 0.03, 0.05, 0.1, 0.15, 0.2, 0.3)
_MOST_ERRORS = 3
_FEW_ACCEPTED = 0.5

Certify = Callable[[Output, Targets], Certificate]


def find_alternatives(
    output: Output, targets: Targets, found: Certificate, certify: Certify
) -> tuple[Alternative, ...]:
    """Looser errors if nothing is `found` to hold; and for grades, if that accepts under half."""

    def accepts(changed: Output, asked: Targets) -> float:
        counts = certify(changed, asked)
        return counts.accepted / max(counts.units, 1)

    if not targets.promises:
        return ()
    share, alternatives = found.accepted / max(found.units, 1), []
    if output.has_grades and share < _FEW_ACCEPTED:
        alternatives += [x for x in _for_grades(output, targets, accepts) if x.accepts > share]
    if not found.guaranteed:
        alternatives += _looser_errors(output, targets, accepts)
    return tuple(alternatives)


def describe_alternatives(found: Certificate) -> Iterator[str]:
    errors = []
    for each in found.alternatives:
        if each.positive:
            names = " ".join(f"--positive {shlex.quote(name)}" for name in each.positive)
            yield (
                f"It could be certified that at least {percent(USUAL_SENSITIVITY)} of the cases "
                f"that are {' or '.join(each.positive)} are called so or referred: {names} "
                f"--sensitivity {USUAL_SENSITIVITY} --max-error none would accept "
                f"{each.accepts:.0%}."
            )
        elif each.tolerance and each.max_error:
            yield (
                f"It could be certified that at most {percent(each.max_error)} of accepted cases "
                f"are more than {in_grades(each.tolerance)} off: --tolerance {each.tolerance} "
                f"would accept {each.accepts:.0%}."
            )
        else:
            errors.append(f"{each.max_error:g} would accept {each.accepts:.0%}")
    if errors:
        yield f"With these cases, --max-error {'; '.join(errors)}."


def _for_grades(
    output: Output, targets: Targets, accepts: Callable[[Output, Targets], float]
) -> Iterator[Alternative]:
    """The least tolerance that is certified, and finding the disease or else the upper grades."""
    assert output.order is not None
    if limit := targets.error_limit:
        for grades in range(output.tolerance + 1, len(output.order) // 2 + 1):
            if share := accepts(output.with_tolerance(grades), targets):
                yield Alternative(max_error=limit, tolerance=grades, accepts=share)
                break
    positive = output.positive or output.order[len(output.order) // 2 :]
    alone = Targets.parse({"max_error": "none", "sensitivity": USUAL_SENSITIVITY})
    share = accepts(output.with_positive(positive), alone)
    yield Alternative(max_error=None, positive=positive, accepts=share)


def _looser_errors(
    output: Output, targets: Targets, accepts: Callable[[Output, Targets], float]
) -> list[Alternative]:
    found: list[Alternative] = []
    for rate in (rate for rate in _USUAL_ERRORS if rate > (targets.error_limit or 0)):
        if share := accepts(output, targets.model_copy(update={"max_error": rate})):
            found.append(Alternative(max_error=rate, accepts=share))
            if len(found) == _MOST_ERRORS or share > 0.95:
                break
    return found
