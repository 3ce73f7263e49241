"""Settings: flags first, then ANNOTATOR_* variables, then the workspace's annotator.toml."""

import json
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, ValidationError, ValidatorFunctionWrapHandler, field_validator
from pydantic_settings import BaseSettings, PydanticBaseSettingsSource, SettingsConfigDict

from learners.curation.selection import STRATEGIES
from learners.errors import UserError
from learners.inference.device import DeviceSetting, set_device

Port = Annotated[int, Field(ge=1, le=65535)]
AttributeName = Annotated[str, Field(pattern=r"^[A-Za-z][A-Za-z0-9_]{0,39}$")]
# Label Studio substitutes task data for any word that starts with "$".
AttributeChoice = Annotated[str, Field(pattern=r"^[^\s$]([^$\x00-\x1f]{0,78}[^\s$])?$")]
AttributeChoices = Annotated[list[AttributeChoice], Field(min_length=1, max_length=50)]


class Settings(BaseSettings):
    """The keys of `annotator.toml`. Their descriptions are the comments in its template."""

    model_config = SettingsConfigDict(env_prefix="ANNOTATOR_", allow_inf_nan=False)

    port: Port = Field(8080, description="Label Studio's port")
    backend_port: Port = Field(9090, description="The port of the backend and the dashboard")
    public_address: str = Field(
        "",
        pattern=r"^(https?://[^/\s]+)?$",
        description="Where readers on other computers reach Label Studio, through your proxy",
    )
    database_url: str = Field(
        "",
        pattern=r"^(postgres.*)?$",
        repr=False,
        description="postgresql://user:password@host/name, instead of the workspace's SQLite file",
    )
    cluster: str = Field(
        "",
        pattern=r"^([\w.-]+:\d{1,5})?$",
        description="HOST:PORT of the Ray cluster's head, which `annotator worker --head` starts",
    )
    device: DeviceSetting = Field(
        "auto", description="auto, cpu or cuda; auto takes CUDA if a test kernel runs"
    )
    queue_size: int = Field(200, ge=1, le=5000, description="Unread frames kept in Label Studio")
    strategy: str = Field("varied", description=f"The queue's order: {', '.join(STRATEGIES)}")
    read_twice: float = Field(
        0.1, ge=0, le=1, description="The share of frames read twice, once two readers have read"
    )
    structures: list[str] = Field(
        [], description='The labels of ct-structures, such as ["aorta", "left ventricle"]'
    )
    lesion_attributes: dict[AttributeName, AttributeChoices] = Field(
        {},
        max_length=20,
        description='Choices for each lesion, such as {calcification = ["mild", "severe"]}',
    )
    round_after_readings: int = Field(
        50, ge=0, description="New readings that start a round; 0 for never"
    )
    round_every_hours: float = Field(
        24, ge=0, description="Hours after which any new reading starts a round; 0 for never"
    )
    round_minutes: float = Field(10, gt=0, description="A round's training time")
    round_steps: int = Field(
        0, ge=0, description="A round's training steps, instead of round_minutes; 0 for the clock"
    )
    pseudo_labels: bool | Literal["auto"] = Field(
        "auto",
        description="Whether rounds also learn from unread frames; auto: not for unet or yolo",
    )
    gate_frames: int = Field(
        20,
        ge=1,
        description="Validation frames (or volumes) with regions that a promotion needs",
    )
    gate_confidence: float = Field(
        0.8, ge=0.5, le=1, description="How sure the gate must be that a new model is better"
    )

    @field_validator("strategy")
    @classmethod
    def _validate_strategy(cls, name: str) -> str:
        if name not in STRATEGIES:
            raise ValueError(f"{name!r} is not one of {', '.join(STRATEGIES)}")
        return name

    @field_validator("lesion_attributes", mode="wrap")
    @classmethod
    def _validate_attributes(cls, value: object, validate: ValidatorFunctionWrapHandler) -> object:
        try:
            attributes = validate(value)
        except ValidationError as error:
            location = ".".join(map(str, error.errors()[0]["loc"][:1]))
            raise ValueError(
                f"{location or 'the table'} is invalid; give up to 20 names of letters, digits and "
                "underscores, each with a list of 1 to 50 texts of up to 80 characters without $"
            ) from None
        return {name: list(dict.fromkeys(choices)) for name, choices in attributes.items()}

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        """Give variables priority over the file's values, which are passed as arguments."""
        return env_settings, init_settings


def read_settings(path: Path, **flags: object) -> Settings:
    """Read the TOML file at `path`, then apply the variables and the `flags` that are not None."""
    try:
        file_values: dict[str, Any] = tomllib.loads(path.read_text("utf-8-sig"))
        overrides = {name: value for name, value in flags.items() if value is not None}
        return Settings(**file_values).model_copy(update=overrides)
    except ValidationError as error:
        detail = error.errors()[0]
        cause = "no such setting" if detail["type"] == "extra_forbidden" else detail["msg"]
        # The value is not quoted, since it may hold a password.
        raise UserError(f"setting {detail['loc'][0]}: {cause}") from None
    except ValueError as error:
        raise UserError(f"{path.name}: {error}") from None


def apply_device_setting(settings: Settings) -> None:
    """Make an explicit `device` the process's device. `auto` leaves it as it is."""
    if settings.device != "auto":
        set_device(settings.device)


def render_settings_template() -> str:
    """Return an `annotator.toml` with every key at its default, commented out."""
    fields = Settings.model_fields.items()
    return "\n".join(
        f"# {field.description}\n# {name} = {json.dumps(field.default)}\n" for name, field in fields
    )
