"""What an analysis kind is.

One `Kind` gives the request schema, command-line flags, SQL tables and reference page. A declaration is
cheap to import: it names its functions as "module:function", and they load only when they run.
"""

from dataclasses import dataclass
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from models.formats.detect import TABLES, Format

ColumnType = Literal["text", "integer", "real", "boolean"]


class Parameters(BaseModel):
    """The base of every kind's parameters. A field is a scalar, a Literal or a list of those."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    seed: int = Field(0, ge=0, lt=2**31, description="Seed of every random draw.")


@dataclass(frozen=True)
class Role:
    """A named input.

    A role with `sample` holds one sample's files, and a sample sheet can stand in for it: the rows whose
    `role` is `sample`, in the column `column`. Stages find such files in `job.samples` either way.
    """

    name: str
    formats: tuple[Format, ...]
    help: str
    required: bool = True
    many: bool = False
    sample: str | None = None
    column: str | None = None

    @property
    def sheet_column(self) -> str:
        return self.column or self.name


SAMPLE_SHEET = Role(
    "samples",
    TABLES,
    "A sample sheet, in place of one sample's files: sample, condition, replicate, batch, role, "
    "and a column of files per input.",
    required=False,
)


@dataclass(frozen=True)
class Column:
    name: str
    type: ColumnType
    help: str


# Tables with these names can be searched by region and by read.
SAMPLE = Column("sample", "text", "The sample's name in the sheet, or its first file's name.")
CONDITION = Column("condition", "text", "The sample's condition in the sheet.")
READ_ID = Column("read_id", "text", "The read's name.")
CHROM = Column("chrom", "text", "The contig, as the reference names it.")
POSITION = Column("position", "integer", "1-based position on the contig.")
STRAND = Column("strand", "text", "The RNA's strand, + or -.")


@dataclass(frozen=True)
class Table:
    name: str
    help: str
    columns: tuple[Column, ...]

    @property
    def column_names(self) -> list[str]:
        return [column.name for column in self.columns]


@dataclass(frozen=True)
class OutputFile:
    name: str
    help: str


@dataclass(frozen=True)
class Stage:
    """One pass of an analysis. It starts when every shard of the stage before it has finished.

    Without `plan` the stage is one call of `run(job)`. With it, `plan(job)` returns a list of shards (plain
    JSON values that depend only on the input), and `run(job, shard)` is called for each, on any worker.
    An empty list skips the stage. A stage with `gpu` goes to a GPU worker when one is running.
    """

    name: str
    run: str
    plan: str | None = None
    gpu: bool = False


@dataclass(frozen=True)
class Kind:
    """`check(request)` refuses input that cannot work, within a second or so and without numba or torch.

    `example(folder)` writes simulated inputs and returns a `models.simulate.example.Example`.
    `figures` names a sequence of `models.figures.Draw`. `methods` is a paragraph for a paper, in which
    {name} stands for that parameter's value, and `citation` is the paper whose method this builds on.
    """

    name: str
    help: str
    roles: tuple[Role, ...]
    parameters: type[Parameters]
    tables: tuple[Table, ...]
    stages: tuple[Stage, ...]
    check: str
    example: str
    files: tuple[OutputFile, ...] = ()
    figures: str | None = None
    methods: str = ""
    citation: str = ""

    @property
    def sample_roles(self) -> list[Role]:
        return [role for role in self.roles if role.sample]

    @property
    def input_roles(self) -> tuple[Role, ...]:
        return (*self.roles, SAMPLE_SHEET) if self.sample_roles else self.roles

    def table(self, name: str) -> Table:
        return {table.name: table for table in self.tables}[name]
