"""The second stage: which rows belong to which sample, and how each sample's scores are binned."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
import polars as pl
from pydantic import TypeAdapter

from models.errors import InputError
from models.formats.contigs import list_names
from models.formats.detect import InputFile
from models.job import Job
from models.kinetics.check import pulse_minutes
from models.kinetics.decay import Pulse
from models.kinetics.kind import CONTROL, PULSED, PulseParameters
from models.kinetics.partition import digest, table_folders
from models.kinetics.read_tables import ASSIGNMENTS, LABELS, TAILS, input_tables
from models.samples import Sample
from models.stats.conditions import controls_of

MIN_CONTROL_READS = 50
_READS_PER_STRATUM = 10_000
_MAX_STRATA = 5
_MAX_SAMPLES = 1000

TableNumbers = Mapping[tuple[str, InputFile], int]
Source = tuple[int, str | None]
"""A table's number, and the value of its `sample` column to keep, or None for all rows."""


@dataclass(frozen=True)
class PulsedSample:
    """`length_edges` part its reads into strata, each with its own calibration."""

    name: str
    condition: str | None
    pulse: Pulse
    sources: dict[str, list[Source]]
    training_purity: float
    length_edges: list[float]


_DESIGN = TypeAdapter(list[PulsedSample])
_parse_design = lru_cache(1)(_DESIGN.validate_json)  # each sample has steps of its own


def load_design(job: Job[PulseParameters]) -> list[PulsedSample]:
    return _parse_design((job.stage_folder("design") / "design.json").read_bytes())


def load_features(job: Job[PulseParameters]) -> pl.DataFrame:
    """feature (the hash), isoform_id and gene_id, with the numbers `isoform` and `gene` of the sorted ids."""
    return pl.read_parquet(job.stage_folder("design") / "features.parquet")


def settle_design(job: Job[PulseParameters]) -> None:
    folders = table_folders(job)
    names = [digest(folder)["sample"].unique().sort().to_list() for folder in folders]
    numbers = {table: number for number, table in enumerate(input_tables(job))}
    design = [
        _settle_sample(job, sample, name, numbers, folders, names)
        for sample in job.samples_with_role(PULSED)
        for name in _samples_within(job, sample, _table_numbers(numbers, sample, LABELS), names)
    ]
    (job.folder / "design.json").write_bytes(_DESIGN.dump_json(design))
    features = pl.concat(
        digest(folder).select("feature", "isoform_id", "gene_id")
        for folder, (column, _) in zip(folders, input_tables(job), strict=True)
        if column == ASSIGNMENTS
    )
    features.drop_nulls("feature").unique().sort("isoform_id", "gene_id").with_columns(
        isoform=pl.col("isoform_id").rank("dense").cast(pl.Int64) - 1,
        gene=pl.col("gene_id").rank("dense").cast(pl.Int64) - 1,
    ).write_parquet(job.folder / "features.parquet")


def _table_numbers(numbers: TableNumbers, sample: Sample, column: str) -> list[int]:
    return [numbers[column, file] for file in sample.files.get(column, ())]


def _samples_within(
    job: Job[PulseParameters], sample: Sample, numbers: list[int], names: Sequence[list[str]]
) -> list[str]:
    """Labels given directly may hold several samples. A row of a sheet is always one."""
    if not job.files("samples"):
        held = sorted({name or sample.name for number in numbers for name in names[number]})
        if len(held) > _MAX_SAMPLES:
            raise InputError(
                f"The labels name more than {_MAX_SAMPLES:,} samples; check their sample column."
            )
        return held
    for number, file in zip(numbers, sample.files[LABELS], strict=True):
        if len(names[number]) > 1 and sample.name not in names[number]:
            raise InputError(
                f"{file.name} holds the samples {list_names(names[number])}, but not {sample.name}; "
                "use those names in the sheet."
            )
    return [sample.name]


def _settle_sample(
    job: Job[PulseParameters],
    sample: Sample,
    name: str,
    numbers: TableNumbers,
    folders: Sequence[Path],
    names: Sequence[list[str]],
) -> PulsedSample:
    def sources(owner: Sample, column: str, name: str) -> list[Source]:
        return [
            (number, name if name in names[number] else None)
            for number in _table_numbers(numbers, owner, column)
        ]

    def histogram(sources: Sequence[Source]) -> pl.DataFrame:
        parts = [
            digest(folders[number]).filter(kept is None or pl.col("sample") == kept)
            for number, kept in sources
        ]
        return pl.concat(parts).drop_nulls("score")

    found = {column: sources(sample, column, name) for column in (LABELS, ASSIGNMENTS, TAILS)}
    if not job.files("samples"):
        unnamed = "" if name == sample.name else name
        found[LABELS] = [(n, kept or unnamed) for n, kept in found[LABELS] if kept or unnamed in names[n]]
    controls = controls_of(sample, job.samples)
    found[CONTROL] = list(
        dict.fromkeys(each for control in controls for each in sources(control, LABELS, control.name))
    )
    if any(n == m and (a == b or None in (a, b)) for n, a in found[LABELS] for m, b in found[CONTROL]):
        raise InputError(
            f"Sample {name} and its control are the same reads; give an unlabelled run as the control."
        )

    scores = histogram(found[LABELS])
    if not len(scores):
        raise InputError(f"No read of sample {name} has a probability; check the step that wrote its labels.")
    reference = histogram(found[CONTROL]) if controls else scores
    if controls and reference["len"].sum() < MIN_CONTROL_READS:
        raise InputError(
            f"The control of sample {name} has fewer than {MIN_CONTROL_READS} scored reads; give more."
        )
    purity = job.params.training_purity or _training_purity(pl.concat([scores, reference]))
    pulse = Pulse(pulse_minutes(sample, job.params), job.params.cell_cycle_minutes)
    return PulsedSample(name, sample.condition, pulse, found, purity, _length_edges(scores, reference))


def _quantiles(histogram: pl.DataFrame, column: str, levels: Sequence[float] | np.ndarray) -> np.ndarray:
    values, weights = histogram[column].to_numpy(), histogram["len"].to_numpy()
    return np.quantile(values.astype(float), levels, weights=weights, method="inverted_cdf")


def _training_purity(scores: pl.DataFrame) -> float:
    """Old molecules among a classifier's positives put a floor under its likelihood ratio, at their share.

    A floor shows as reads piled against the lowest ratio. Scores with few values are calls, and show none.
    """
    floor, near_floor, upper = np.exp(_quantiles(scores, "score", [0.001, 0.05, 0.95]))
    piled = near_floor < 1.2 * floor and 0.01 < floor < 0.6 and upper > 2 * floor
    return float(1 - floor) if piled and scores["score"].n_unique() > 30 else 1.0


def _length_edges(scores: pl.DataFrame, reference: pl.DataFrame) -> list[float]:
    if scores["length"].has_nulls() or reference["length"].has_nulls():
        return []
    reads = min(int(scores["len"].sum()), int(reference["len"].sum()))
    strata = min(reads // _READS_PER_STRATUM, _MAX_STRATA)
    edges = np.unique(_quantiles(reference, "length", np.arange(1, strata) / max(strata, 1)))
    return [float(edge) for edge in edges[edges > reference["length"].min()]]
