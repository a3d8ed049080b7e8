"""The upgrade from format 2, which held no id, and whose rules protected no class by default.

It writes out every field of format 3, so that no default of today's reaches an old model. A test
holds it to that. Exports of format 1 hold the same task and policies.
"""

import hashlib
import re
from collections.abc import Mapping
from typing import Any

from pydantic_core import to_json

from dubito.data.grades import numbered_order

Json = dict[str, Any]


def upgrade(old: Json, arrays: Mapping[str, Any]) -> Json:
    """`arrays` hold the held-out scores, which show whether several sites shared a rule."""
    ids = {policy["site"]: id_at(old, policy["site"]) for policy in old["policies"]}
    policies = []
    for number, policy in enumerate(old["policies"]):
        sites = arrays.get(f"policy.{number}.calibration.sites" if number else "calibration.sites")
        is_shared = policy["site"] is None and sites is not None and bool((sites >= 0).any())
        policies.append(upgrade_policy(policy, ids[policy["site"]], is_shared))
    task = upgrade_task(old["task"], old["settings"]["positive"])
    parts, voting = old["settings"]["parts"], old["voting"]
    settings = {"parts": parts and parts | {"window": "stated"}, "grades": None, "tolerance": 0}
    settings["table"] = old["settings"]["table"] | {"case_label": None, "quality_column": None}
    kept = {key: value for key, value in old.items() if key != "blueprint"}
    return kept | {
        "task": task,
        "settings": old["settings"] | settings | {"effort": "usual", "decoding": "full"},
        "plan": {
            "basis": "as asked",
            "frozen_error": None,
            "trial_cases": 0,
            "trials": [],
            "decisive_cases": 0,
        },
        "heads": old["blueprint"]
        | {"by_median": False, "by_worst_part": False, "ratings": [], "tuned": []},
        "voting": [voting | {"gate": voting["gate"] | {"usual_pinkness": None}}] if voting else [],
        "policies": policies,
        "fewest_parts": 1,
    }


def tensor_name(old: str) -> str:
    """Format 2 named the first output apart from the others, and a head with its stages."""
    if not (found := re.fullmatch(r"(?:method|finding\.(\d+))\.(.*)", old)):
        return old
    output, name = found[1] or 0, found[2]
    is_stage = name.split(".")[0] in ("pooling", "bag", "covariates", "site_heads")
    return f"output.{output}.{name}" if is_stage else f"output.{output}.head.{name}"


def id_at(record: Json, site: str | None) -> str:
    """As format 2 computed it: from its own JSON, in order, with that site's policies first."""
    policies = record["policies"]
    if site is not None:
        policies = sorted(policies, key=lambda policy: policy["site"] != site)
    text = to_json(record | {"policies": policies}, inf_nan_mode="strings")
    return hashlib.sha256(text).hexdigest()[:8]


def upgrade_task(old: Json, named_positive: str | None) -> Json:
    """Format 2 stored a guess as the positive class, unless the user had named one."""

    def output(each: Json) -> Json:
        named = each["positive"] if each["finding"] else named_positive
        kept = {key: value for key, value in each.items() if key != "positive"}
        return kept | {
            "named_positive": [] if named is None else [named],
            "order": each["order"] or list(numbered_order(each["classes"]) or ()) or None,
            "tolerance": 0,
        }

    outputs = list(map(output, old["outputs"]))
    covariates = [each | {"span": None} for each in old["covariates"]]
    return old | {"outputs": outputs, "covariates": covariates, "modalities": [], "unlearned": []}


def upgrade_policy(old: Json, model_id: str, is_shared: bool = False) -> Json:
    rules = [_rule(rule, old["targets"]) for rule in old["rules"]]
    return old | {"rules": rules, "id": model_id, "is_outdated": True, "is_shared": is_shared}


def _rule(old: Json, targets: Json) -> Json:
    found, limit = old["certificate"], targets["max_error"]
    risks: list[Json] = [] if limit == "none" else [{"name": "error", "limit": limit, "ranks": []}]
    for name, rate in targets["sensitivity"].items():
        place = [list(found["units_by_class"]).index(name)]
        limit = round(1 - rate, 12)
        risks.append({"name": name, "limit": limit, "classes": place, "found_as": place})
    same_classes: Json = {"tolerance": None, "positive": []}
    changes = {
        "promises": [
            {"risk": risk | {"tolerance": 0}, "is_guaranteed": old["max_doubt"] is not None}
            for risk in risks
        ],
        "alternatives": [
            {"max_error": each["max_error"], "accepts": each["accepts"]} | same_classes
            for each in found["alternatives"]
            if each["sensitivity"] == targets["sensitivity"]
        ],
    }
    return old | {"rule_outs": [], "ranks": [], "certificate": found | changes}
