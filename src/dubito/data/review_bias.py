"""Whether the model itself chose the cases that were reviewed, so that they are no fair sample."""

from collections.abc import Sequence

from dubito.data.cases import Case

_DECISION = "model_decision"  # as `serve --export` writes it
HIDDEN = "hidden"  # in its place, where the reader of an audit must not learn it
_NEARLY_ALL = 0.9
_AUDIT = "The reviews hold the referred cases, and only an audit of the accepted ones"


def is_review(case: Case) -> bool:
    return case.attributes.get(_DECISION) in ("accept", "refer", HIDDEN)


def review_bias(cases: Sequence[Case]) -> str | None:
    """A warning, if the reviews among these cases look chosen by the model's decision."""
    reviews = list(filter(is_review, cases))
    accepted = [case for case in reviews if case.attributes[_DECISION] == "accept"]
    total, referred = len(reviews), len(reviews) - len(accepted)
    if (random := sum(case.attributes.get("random") == "yes" for case in reviews)) == total:
        return None
    if random:
        finding = f"{total - random:,} of the {total:,} reviewed cases were not drawn at random"
    elif any(case.attributes[_DECISION] == HIDDEN for case in reviews):
        finding = _AUDIT
    elif not referred:
        finding = f"All {total:,} reviewed cases were accepted by the model"
    elif referred >= _NEARLY_ALL * total:
        finding = f"{referred:,} of the {total:,} reviewed cases were referred by the model"
    elif all(case.attributes.get("audit") == "yes" for case in accepted):
        finding = _AUDIT
    else:
        return None
    return (
        f"{finding}, so they are a biased sample, and a guarantee from them does not carry over to "
        "all cases. Review a random sample with `dubito serve --all`. If these already are one, or "
        f"are all of the site's cases, delete the table's {_DECISION} column."
    )
