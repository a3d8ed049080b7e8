"""What the server sends back, and how OpenAPI describes it."""

import json
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field
from starlette.responses import JSONResponse


class AsciiJson(JSONResponse):
    """Escapes all else, as `predict` does, so that a name that is not UTF-8 can be sent."""

    def render(self, content: Any) -> bytes:
        return json.dumps(content, allow_nan=False).encode()


class Prediction(BaseModel):
    """A row of `dubito predict`. It also has `p_<class>` for each class. Unknowns are null."""

    model_config = ConfigDict(extra="allow")

    path: str = Field(description="The name of the uploaded file")
    status: Literal["ok", "error"]
    prediction: str | None
    confidence: float | None
    entropy: float | None
    mutual_information: float | None
    variation_ratio: float | None
    aleatoric: float | None
    piw: float | None = Field(description="The width of the predicted class's 95% interval")
    pv: float | None = Field(description="The variance of the predicted class's draws")
    decision: Literal["accept", "refer"]
    reason: str = Field(description="Why the case is referred; empty if it is accepted")
    prediction_set: str | None = Field(description="Class names, joined by |")
    quality: str | None = Field(None, description="The band of image quality, if it is graded")
    model: str | None = Field(None, description="A short id of the model that answered")
    seen: str | None = Field(None, description="The image's role in making the model, if any")
    study_uid: str | None = Field(None, description="Only for DICOM, as are the next two")
    series_uid: str | None = None
    instance_uid: str | None = None
    audit: str | None = Field(None, description="With --audit: `yes` if it was drawn")


class Findings(BaseModel):
    """The answer of a model of findings."""

    path: str = Field(description="The name of the uploaded file")
    status: Literal["ok", "error"]
    decision: Literal["accept", "refer"] = Field(description="`refer` if any finding is referred")
    reason: str = Field(description="Why the first referred finding is; empty if none is")
    findings: list[Prediction] = Field(description="A row for each, with its name as `finding`")


class Refusal(BaseModel):
    detail: str = Field(description="The cause")


class Health(BaseModel):
    status: Literal["ok"] = "ok"
