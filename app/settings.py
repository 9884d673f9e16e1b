"""Settings, from EPIPORE_* environment variables."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, SecretStr, field_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="EPIPORE_", env_ignore_empty=True, frozen=True)

    data_dir: Path = Field(Path("epipore-data"), validate_default=True, description="Where files are kept.")
    database_url: SecretStr | None = Field(
        None, description="`postgresql://USER:PASSWORD@HOST/NAME`. Unset: SQLite in the data folder."
    )
    broker_url: SecretStr | None = Field(
        None, description="`redis://:PASSWORD@HOST/0`. Unset: a SQLite queue in the data folder."
    )
    max_upload_bytes: int = Field(2 * 10**12, gt=0, description="The largest file that can be uploaded.")
    lease_s: float = Field(
        30, ge=1, description="How long a silent worker keeps a step before another takes it."
    )
    max_attempts: int = Field(
        3, ge=1, description="How often a step is tried when its process or worker dies."
    )
    log_level: Literal["debug", "info", "warning", "error"] = Field(
        "info", description="`info` logs each request."
    )
    log_format: Literal["json", "text"] | None = Field(
        None, description="Unset: text on a terminal, else JSON."
    )
    allowed_roots: Annotated[list[Path], NoDecode] = Field(
        [], description="Folders, separated by commas, whose files any member may register without a copy."
    )
    webhook_hosts: Annotated[list[str], NoDecode] = Field(
        [], description="The only `HOST` or `HOST:PORT` that webhooks may call, separated by commas."
    )
    webhook_retry_s: float = Field(
        5, gt=0, description="The first retry's delay. Each later one is four times longer."
    )
    default_quota_bytes: int | None = Field(None, ge=0, description="The storage quota of a new project.")
    max_step_memory_mb: int | None = Field(
        None, gt=0, description="The memory of one step's process. Unset: 80% of the worker's host."
    )
    max_analysis_s: float = Field(
        14 * 86400, gt=0, description="The running time of an analysis, summed over its steps."
    )
    max_writes_per_s: float = Field(
        50, gt=0, description="Requests other than GET and HEAD, per user. A burst may use 20 seconds' worth."
    )

    @field_validator("allowed_roots", "webhook_hosts", mode="before")
    @classmethod
    def _listed(cls, value: object) -> object:
        return (
            [item.strip() for item in value.split(",") if item.strip()] if isinstance(value, str) else value
        )

    @field_validator("data_dir")
    @classmethod
    def _absolute(cls, path: Path) -> Path:
        return path.expanduser().resolve()
