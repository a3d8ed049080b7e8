"""Which items of CLAIM (2024 update) and TRIPOD+AI (2024) a study's output speaks to."""

from dubito.experiments.study.results import Results
from dubito.experiments.tables import Table

_DONE, _PARTLY, _YOURS = "answered", "partly answered", "left to the author"


def checklists(results: Results) -> Table:
    """Every item of both lists is in exactly one row."""
    design, paragraph = results.design, "The methods paragraph"
    has_patients = all(case.group for case in design.cases)

    subgroups = " and subgroup tables" if any(results.each_subgroup()) else " table"

    def if_done(done: object, where: str, otherwise: str) -> tuple[str, str]:
        return (_DONE, where) if done else (_YOURS, otherwise)

    topics = [
        ("Title and abstract", "1, 2", "1, 2", _YOURS, ""),
        ("Background, aims and design", "3, 4, 5, 6", "3a, 3b, 3c, 4", _YOURS, ""),
        ("Sources, dates, setting, eligibility", "7, 8", "5a, 5b, 6a, 6b, 6c", _YOURS, ""),
        ("De-identification and acquisition", "11, 13", "9b, 9c", _YOURS, ""),
        ("Preparing images and inputs", "9", "7, 9a, 12b", _PARTLY, f"{paragraph}. Add your own"),
        ("Subsets and missing data", "10, 12", "11", _PARTLY, "Flow and data quality. Say why"),
        ("The reference standard", "14, 15, 16, 17", "8a, 8b, 8c", _YOURS, ""),
        (
            *("Agreement of readers", "18", ""),
            *(
                (_PARTLY, "The readers table. Add how well each reader agrees with themselves")
                if results.metrics["readers"]
                else (_YOURS, "No readings were given")
            ),
        ),
        ("How cases were divided", "19", "12a", _DONE, paragraph),
        (
            *("The level at which they were divided", "20", ""),
            *if_done(has_patients, paragraph, "Show that no patient has two images"),
        ),
        ("Sample size", "21", "10", _YOURS, "The learning curve may help"),
        (
            "The model and its training",
            "22, 24, 25, 26, 27",
            "12c",
            _PARTLY,
            f"{paragraph}. Add why",
        ),
        ("Software", "23", "", _DONE, paragraph),
        ("Class imbalance", "", "13", _DONE, paragraph),
        ("Output and thresholds", "", "12g, 15", _PARTLY, f"{paragraph}. Add why"),
        ("Measures and statistics", "28, 29", "12e", _DONE, paragraph),
        ("Robustness and explanation", "30, 31", "", _YOURS, "Use dubito evaluate"),
        ("Internal validation", "32", "", _DONE, "The performance table"),
        (
            *("External validation", "33", ""),
            *if_done(
                design.holdout or design.in_turn, "The performance table", "None was made. Say so"
            ),
        ),
        ("Differences between sites", "", "12d, 16, 23b", _PARTLY, f"The cohort{subgroups}"),
        ("Fairness", "", "14", _YOURS, "Subgroups from --by may help"),
        ("Updating the model", "", "12f, 24", _DONE, "The model was not updated"),
        ("The flow of cases", "35", "20a, 21", _PARTLY, "The flow. Add earlier exclusions"),
        ("Characteristics of cases", "36", "20b, 20c", _PARTLY, "The cohort, for your columns"),
        ("Performance and its uncertainty", "37, 38", "23a", _DONE, "Tables and figures"),
        ("Analysis of errors", "39", "", _YOURS, "Start from predictions.csv"),
        ("Interpretation, limits and use", "40, 41", "25, 26, 27a, 27b, 27c", _YOURS, ""),
        ("Access to model, code and data", "43", "18e, 18f, 22", _YOURS, "The model is in model/"),
        ("Ethics, protocol and registration", "34, 42", "17, 18c, 18d", _YOURS, ""),
        ("Funding, interests and involvement", "44", "18a, 18b, 19", _YOURS, ""),
    ]
    headings = ("Topic", "CLAIM", "TRIPOD+AI", "Status", "Where")
    rows = [dict(zip(headings, topic, strict=True)) for topic in topics]
    note = "The numbers are those of the 2024 editions. This is a guide: read the items themselves."
    return Table("Reporting checklists", rows, note)
