"""The policies as tables in the graph, for programs that have only the graph.

Dubito itself decides by the policies, and checks the tables against them whenever it writes any.
"""

from collections.abc import Sequence

import numpy as np
import onnx

from dubito.decision.evidence import LabelledEvidence
from dubito.decision.rule import Rule
from dubito.export.manifest import Manifest
from dubito.export.session import DECISIONS, EVIDENCE, SITE, Session
from dubito.storage.seen_cases import SeenCases

CORRECTIONS = "corrections"


def tables_of(manifest: Manifest) -> dict[str, np.ndarray]:
    """By their names in the graph. After the sites comes one with no rule, which refers."""
    tables = {CORRECTIONS: np.array([*manifest.corrections, 0], np.int64)}
    for index, output in enumerate(manifest.task.outputs):
        by_site = [manifest.policies_at(site)[index].rules for site in manifest.sites]
        rules = [rule for own in by_site for rule in own] + [x.withdrawn() for x in by_site[0]]
        own = _tables(rules, len(output.classes))
        tables |= {output.named(name): values.astype(np.float32) for name, values in own.items()}
    return tables


def _tables(rules: Sequence[Rule], classes: int) -> dict[str, np.ndarray]:
    """Each has a row for each rule. Where a rule has fewer rule-outs, the rest allow anything."""
    shape = (len(rules), max(1, *(len(rule.rule_outs) for rule in rules)), classes)
    protected, found_as, below = np.zeros(shape), np.ones(shape), np.zeros(shape[:2])
    called_from = np.full((len(rules), classes), np.inf)
    is_at_most = np.tile(np.eye(classes), (len(rules), 1, 1))  # for classes that have no order
    is_wrong = 1 - is_at_most
    for row, rule in enumerate(rules):
        if point := rule.operating_point:
            called_from[row, point.label] = point.threshold
        if rule.ranks:
            is_at_most[row] = np.less_equal.outer(rule.ranks, rule.ranks)
        if (error := rule.certificate.error_risk) and error.tolerance:
            is_wrong[row] = error.too_far
        for column, rule_out in enumerate(rule.rule_outs):
            protected[row, column] = np.isin(range(classes), rule_out.classes)
            found_as[row, column] = np.isin(range(classes), rule_out.found_as)
            below[row, column] = rule_out.below
    return {
        "called_from": called_from,
        "is_wrong": is_wrong,
        "max_doubt": np.array([rule.max_doubt or [-1] * classes for rule in rules]),
        "unfamiliar_above": np.array([rule.unfamiliar_above for rule in rules]),
        "set_bars": np.array([rule.set_bars for rule in rules]),
        "is_at_most": is_at_most,
        "rule_out_classes": protected,
        "rule_out_found_as": found_as,
        "rule_out_below": below,
    }


def set_rules(whole: onnx.ModelProto, manifest: Manifest) -> None:
    """Put the manifest's tables in the place of the graph's own, or of its inputs for them."""
    graph, tables = whole.graph, tables_of(manifest) | {SITE: np.zeros(1, np.int64)}
    used = []
    for items in (graph.input, graph.initializer):
        for index in reversed(range(len(items))):
            if items[index].name in tables:
                used.append(items.pop(index).name)
    if manifest.takes_site:
        used.remove(SITE)
        site = onnx.helper.make_tensor_value_info(SITE, onnx.TensorProto.INT64, ["sites"])
        graph.input.append(site)
    graph.initializer.extend(onnx.numpy_helper.from_array(tables[x], x) for x in sorted(used))


def agreement(whole: onnx.ModelProto, manifest: Manifest, seen_cases: SeenCases) -> np.ndarray:
    """For each saved score of a held-out case, whether the graph decides as its policy does."""
    outputs = manifest.task.outputs
    scores = [output.named(name) for output in outputs for name in EVIDENCE]
    decisions = [output.named(name) for output in outputs for name in DECISIONS]
    site = [SITE] if manifest.takes_site else []
    rules = onnx.utils.Extractor(whole).extract_model([*scores, *site], decisions)
    session, same = Session(rules.SerializeToString()), [np.zeros(0, bool)]
    for policy in manifest.policies:
        evidence = LabelledEvidence.concatenate(seen_cases.held_out[policy.key]).evidence
        if not len(evidence):
            continue
        values = [x.astype("f4" if x.dtype.kind == "f" else "i8") for x in vars(evidence).values()]
        inputs = dict(zip(scores, values * len(outputs), strict=True))
        found = session(inputs | {SITE: np.array([manifest.sites.index(policy.site)], np.int64)})
        named, expected = outputs[policy.output].named, policy.decide(evidence)
        same.append(
            (found[named("accepted")] == expected.accepted)
            & (found[named("prediction")] == expected.predicted)
            & (found[named("prediction_set")] == expected.sets).all(1)
        )
    return np.concatenate(same)
