"""What a user may say about a label table: its columns, its encoding, and the rows to keep."""

from collections.abc import Mapping
from typing import Any, Literal, Self

from pydantic import Field, field_validator

from dubito.data.cases import listing
from dubito.data.names import plain
from dubito.support.errors import DubitoError
from dubito.support.frozen import Frozen

# They say what a model's cases are.
_REMEMBERED = ("case_column", "case_label", "region_column", "findings", "covariates")


class TableOptions(Frozen):
    """Columns are chosen by name only where their usual names do not settle it."""

    image_column: str | None = None
    label_column: str | None = None
    group_column: str | None = None
    split_column: str | None = None
    case_column: str | None = None  # or a DICOM tag
    case_label: Literal["worst"] | None = None  # None: the parts of a case share one label
    quality_column: str | None = None
    region_column: str | None = None  # or four; either may end in a form of box, such as :xyxy
    findings: tuple[str, ...] = ()  # one column of lists, or several of yes and no
    covariates: tuple[str, ...] = ()
    # These two describe one file, and a condition may name a patient. No model saves them.
    encoding: str | None = Field(None, exclude=True)
    where: tuple[str, ...] = Field((), exclude=True)  # COLUMN=VALUE

    @field_validator("encoding")
    @classmethod
    def _is_text_encoding(cls, name: str | None) -> str | None:
        try:
            "a".encode(name or "utf-8")
        except LookupError:
            raise ValueError(
                f"'{name}' is unknown. Give --encoding a name such as utf-8 or cp1250"
            ) from None
        return name

    @field_validator("findings", "covariates", mode="before")
    @classmethod
    def _as_columns(cls, given: Any) -> Any:
        """A list of names, or text in which commas part them."""
        if isinstance(given, str):
            return list(dict.fromkeys(filter(None, map(str.strip, given.split(",")))))
        return given or ()

    @field_validator("where", mode="before")
    @classmethod
    def _as_conditions(cls, given: Any) -> Any:
        """From Python: one condition, a list of them, or columns mapped to their values."""
        if isinstance(given, Mapping):
            return [
                f"{column}={value}"
                for column, values in given.items()
                for value in (values if isinstance(values, list | tuple | set) else [values])
            ]
        return [given] if isinstance(given, str) else given or ()

    def remembering(self, trained: "TableOptions") -> Self:
        """With the columns that a model was trained with, where these name no others."""
        kept = {name: getattr(self, name) or getattr(trained, name) for name in _REMEMBERED}
        if new := [name for name in _REMEMBERED if kept[name] and not getattr(trained, name)]:
            flag = "--" + new[0].replace("_", "-")
            raise DubitoError(f"This model was trained without {flag}. Drop it, or train with it.")
        if self.covariates and set(map(plain, self.covariates)) != set(
            map(plain, trained.covariates)
        ):
            raise DubitoError(
                f"This model reads the covariates {listing(trained.covariates)}, and no others. "
                "Drop --covariates, and give the table's columns those names."
            )
        return self.model_copy(update=kept)

    @property
    def needs_table(self) -> bool:
        """Cases and covariates may come from DICOM headers."""
        by_header = TableOptions(case_column=self.case_column, covariates=self.covariates)
        return self.model_copy(update={"case_label": None}) != by_header

    def needs_one(self, column: str) -> bool:
        """Whether a case cannot be used if its rows differ in this column."""
        return plain(column) in map(plain, [self.case_column or "", *self.covariates])

    @property
    def named_columns(self) -> list[str]:
        """Every column that these options mention."""
        chosen = [name for field, name in self if field.endswith("_column") and name]
        chosen += [*self.findings, *self.covariates]
        return chosen + [parse_condition(text, "--where")[0] for text in self.where]


def parse_condition(text: str, flag: str) -> tuple[str, str]:
    column, equals, value = (part.strip() for part in text.partition("="))
    if not (column and equals and value):
        raise DubitoError(f"{flag} takes COLUMN=VALUE, such as site=B, not '{text}'.")
    return column, value
