"""Settings, from EPIPORE_* environment variables."""

from pathlib import Path
from typing import Literal

from pydantic import Field, SecretStr, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict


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

    @field_validator("data_dir")
    @classmethod
    def _absolute(cls, path: Path) -> Path:
        return path.expanduser().resolve()
