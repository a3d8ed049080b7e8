"""A data set as a model sees it: files gathered into cases, and each case surveyed."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from dubito.data.cases import Dataset
from dubito.data.gathering import has_part_labels, survey_gathered
from dubito.data.patches import group_patches, slide_column
from dubito.data.tables.options import TableOptions
from dubito.data.task import Output, Task
from dubito.readers.parts import Reader

if TYPE_CHECKING:
    from dubito.decision.voting import Aggregation
    from dubito.storage.settings import Settings

logger = logging.getLogger(__name__)


def survey_cases(
    dataset: Dataset,
    reader: Reader,
    task: Task,
    rules: Sequence["Aggregation"],
    settings: "Settings",
    table: TableOptions,
    training: bool = False,
) -> Dataset:
    """`rules` say how parts vote on each output, if they do."""
    if not rules and not table.case_label:
        return survey_gathered(dataset, reader, table, training)
    if rules and reader.holds_parts([case.source for case in dataset.cases]):
        column = slide_column(dataset, settings.parts_column)
        dataset = _gathered(dataset, column, task.outputs[0], rules[0])
    dataset = survey_gathered(dataset, reader, table, training, task.outputs[0].order or ())
    # A part may have a class that no case has.
    return dataset if dataset.findings else replace(dataset, classes=task.output.classes)


def _gathered(dataset: Dataset, column: str, output: Output, aggregation: "Aggregation") -> Dataset:
    output.indices(dataset.cases)  # refuses unknown classes
    classes = output.classes
    slides = group_patches(
        dataset, column, lambda labels: classes[aggregation.label(list(map(classes.index, labels)))]
    )
    logger.info(f"{len(dataset.cases):,} patches make {len(slides.cases):,} slides.")
    if has_part_labels(slides):
        logger.warning(
            "Patches of one slide have different labels, so each keeps its own, and the slide's "
            f"label is what the {aggregation.rule} rule makes of them."
        )
    return slides
