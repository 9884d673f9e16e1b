"""Compare the migrations with the declared tables. `python -m migrations.draft` prints the next migration."""

import tempfile
from pathlib import Path
from typing import Any

from alembic.autogenerate import produce_migrations, render_python_code
from alembic.operations.ops import UpgradeOps
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import Engine

from app.settings import Settings
from app.store.database import alembic_config, connect, migrate
from app.store.result_tables import PARTITION_PREFIX, complete_metadata
from app.store.schema import UtcTime

_TEMPLATE = '''"""Say what changes."""

import sqlalchemy as sa
from alembic import op

revision = "{revision:04}"
down_revision = {previous!r}


def upgrade() -> None:
    {operations}
'''


def missing_operations(engine: Engine) -> UpgradeOps:
    def is_declared(name: str | None, *_: Any) -> bool:
        return not (name or "").startswith(PARTITION_PREFIX)

    with engine.connect() as connection:
        context = MigrationContext.configure(connection, opts={"include_name": is_declared})
        operations = produce_migrations(context, complete_metadata()).upgrade_ops
    assert operations is not None
    return operations


def _render_item(_: str, item: Any, __: Any) -> Any:
    return "sa.DateTime(timezone=True)" if isinstance(item, UtcTime) else False


def draft() -> str:
    with tempfile.TemporaryDirectory() as folder:
        engine = connect(Settings(data_dir=Path(folder), database_url=None))
        migrate(engine)
        operations = render_python_code(missing_operations(engine), render_item=_render_item)
    previous = ScriptDirectory.from_config(alembic_config()).get_current_head()
    lines = [line for line in operations.splitlines() if "# ###" not in line]
    return _TEMPLATE.format(
        revision=int(previous or 0) + 1, previous=previous, operations="\n".join(lines).strip()
    )


if __name__ == "__main__":
    print(draft())
