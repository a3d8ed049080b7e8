"""A model of findings as one model for each finding, and those as one model again."""

from collections.abc import Sequence

from dubito.data.task import PRESENT
from dubito.storage.memory import Memory
from dubito.storage.record import Record

Stored = tuple[Record, Memory]


def by_output(record: Record, memory: Memory) -> list[Stored]:
    if not record.task.findings:
        return [(record, memory)]
    return [_of_finding(record, memory, index) for index in range(len(record.task.outputs))]


def joined(whole: Record, outputs: Sequence[Stored]) -> Stored:
    """`whole` gives the task and the targets. Its outputs may have changed, all in one way."""
    first, memory = outputs[0]
    if not whole.task.findings:
        return first, memory
    policies, held_out = [], {}
    for index, (record, own) in enumerate(outputs):
        for policy in record.policies:
            policies.append(policy.model_copy(update={"output": index}))
            held_out[policies[-1].key] = own.held_out[policy.key]
    each = dict(zip(whole.task.findings, (record.counts for record, _ in outputs), strict=True))
    counts = {role: {name: x[role][PRESENT] for name, x in each.items()} for role in first.counts}
    changes = {
        "task": whole.task,
        "settings": first.settings.model_copy(update={"targets": whole.settings.targets}),
        "policies": tuple(policies),
        "counts": counts,
    }
    return first.model_copy(update=changes), Memory(memory.roster, held_out)


def _of_finding(record: Record, memory: Memory, index: int) -> Stored:
    output, settings = record.task.outputs[index], record.settings
    policies = [policy for policy in record.policies if policy.output == index]
    changes = {
        "task": record.task.model_copy(update={"outputs": (output,)}),
        "settings": settings.model_copy(update={"targets": settings.targets.for_output(output)}),
        "policies": tuple(policy.model_copy(update={"output": 0}) for policy in policies),
        "counts": {role: {PRESENT: x[str(output.finding)]} for role, x in record.counts.items()},
    }
    held_out = {(policy.site, 0): memory.held_out[policy.key] for policy in policies}
    return record.model_copy(update=changes), Memory(memory.roster, held_out)
