"""The base of every settings class and saved record."""

from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, ValidationError, model_validator

from dubito.support.errors import DubitoError

PositiveFinite = Annotated[FiniteFloat, Field(gt=0)]


class Frozen(BaseModel):
    """Typed, immutable and validated. An unknown key is an error, so a typo cannot pass."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", ser_json_inf_nan="strings", defer_build=True
    )

    @model_validator(mode="before")
    @classmethod
    def _keep_sibling_defaults(cls, values: Any) -> Any:
        """Giving part of a nested table changes that part of this field's own default."""
        if not isinstance(values, dict):
            return values
        return values | {
            name: dict(field.default) | values[name]
            for name, field in cls.model_fields.items()
            if isinstance(field.default, Frozen) and isinstance(values.get(name), dict)
        }

    @classmethod
    def parse(cls, values: Any, source: str = "settings") -> Self:
        """Validate what a user gave, and word any failure for that user."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            faults = [
                f"{'.'.join(map(str, fault['loc']))}: "
                + ("no such setting" if fault["type"] == "extra_forbidden" else fault["msg"])
                for fault in error.errors()
            ]
            raise DubitoError(f"Invalid {source}. {'; '.join(faults)}") from None
