"""Join the files' counts into libraries, correct them, and write the tables."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl
from scipy.special import bdtrc

from models.counting.genes import load_genes
from models.counting.kind import FATES, MATRIX_FILE, CountParameters
from models.errors import InputError
from models.formats.delimited import encode_delimited
from models.formats.inputs import alignment_files
from models.job import Job

CountJob = Job[CountParameters]
_FRACTIONS = np.array([0.01, 0.02, 0.05, *np.arange(1, 11) / 10])
_MIN_SPIKE_IN_COUNT = 100  # below this, most ratios are 0 for lack of reads
_MIN_FOR_STRAND = 100
_WRONG_STRAND_SHARE = 0.2
_STRANDED_SHARE = 0.75
_LOW_ASSIGNED_SHARE = 0.3


def merge(job: CountJob) -> None:
    genes, strand = load_genes(job.stage_folder("genes")), job.params.strand
    spike_in = genes["spike_in"].to_numpy()
    matrix, libraries = {"gene": genes["gene"]}, []
    for sample, (count, forward, reverse), tally in _sum_files(job):
        row: dict[str, Any] = {"sample": sample, "fragments": int(tally[:-1].sum())}
        row |= dict(zip([*FATES, "extra_alignments"], tally.tolist(), strict=True))
        row["forward_share"] = forward.sum() / max(forward.sum() + reverse.sum(), 1)
        warnings = _check_library(row, strand, enough=count.sum() >= _MIN_FOR_STRAND)
        strands = {}
        if strand != "unstranded":
            count, antisense = (forward, reverse) if strand == "forward" else (reverse, forward)
            strands = {"sense": count, "antisense": antisense}
            usable = spike_in & (count >= _MIN_SPIKE_IN_COUNT)
            row["antisense_ratio"] = np.median(antisense[usable] / count[usable]) if usable.any() else np.nan
        row["spike_in_fragments"] = int(count[spike_in].sum())
        job.write_rows("saturation", _saturation(row, count[~spike_in], job.params.detection_count))
        if job.params.antisense_correction:
            count = _without_leak(row, **strands)
        job.write_rows("gene_counts", genes.with_columns(sample=pl.lit(sample), count=count, **strands))
        shares = {"assigned_share": row["assigned"] / row["fragments"], "forward_share": row["forward_share"]}
        job.write_quality(sample, {name: row[name] for name in ("fragments", "assigned")} | shares, warnings)
        matrix[sample] = pl.Series(count)
        libraries.append(row)

    job.write_rows("libraries", pl.DataFrame(libraries))
    table = pl.DataFrame(matrix)
    with job.output_path(MATRIX_FILE).open("wb") as stream:
        stream.writelines(encode_delimited(table.columns, table.to_arrow().to_batches(), "tsv"))
    totals = {name: sum(row[name] for row in libraries) for name in ("fragments", *FATES)}
    job.write_summary({"libraries": len(libraries), "genes": len(genes), **totals})


def _sum_files(job: CountJob) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    paths = {path.name: path for folder in job.shard_folders("count") for path in folder.glob("counts-*.npz")}
    owners = [sample for sample, _ in alignment_files(job)]
    for sample in dict.fromkeys(owners):
        parts = [
            dict(np.load(paths[f"counts-{at}.npz"])) for at, owner in enumerate(owners) if owner == sample
        ]
        yield (
            sample,
            np.sum([part["counts"] for part in parts], 0),
            np.sum([part["tally"] for part in parts], 0),
        )


def _check_library(row: dict[str, Any], strand: str, enough: bool) -> list[str]:
    """Returns the warnings. A library whose counts would mislead is refused."""
    sense_share = 1 - row["forward_share"] if strand == "reverse" else row["forward_share"]
    stranded = enough and strand != "unstranded"
    if stranded and sense_share < _WRONG_STRAND_SHARE:
        raise InputError(
            f"Only {sense_share:.0%} of the fragments of {row['sample']} in genes fit the strand '{strand}'; "
            f"set strand to {'forward' if strand == 'reverse' else 'reverse'}."
        )
    commonest = max(list(FATES)[1:], key=row.__getitem__)
    if not row["assigned"]:
        raise InputError(
            f"No fragment of {row['sample']} could be counted, and most are '{commonest}'; check that the "
            "annotation and the settings fit the alignments."
        )
    warnings = []
    if stranded and sense_share < _STRANDED_SHARE:
        warnings.append(f"Only {sense_share:.0%} of fragments in genes fit the strand; it may be unstranded.")
    if (share := row["assigned"] / row["fragments"]) < _LOW_ASSIGNED_SHARE:
        warnings.append(f"Only {share:.0%} of fragments were counted; most others are '{commonest}'.")
    return warnings


def _without_leak(row: dict[str, Any], sense: np.ndarray, antisense: np.ndarray) -> np.ndarray:
    """Schwalb et al. 2016: each strand shows its own reads, and the same share of the other's."""
    ratio = row["antisense_ratio"]
    if not ratio < 0.5:
        cause = (
            f"no spike-in with {_MIN_SPIKE_IN_COUNT} fragments" if np.isnan(ratio) else "unstranded spike-ins"
        )
        raise InputError(
            f"{row['sample']} has {cause}, so its leak is unknown; turn antisense_correction off."
        )
    return np.maximum((sense - ratio * antisense) / (1 - ratio**2), 0).round().astype(np.int64)


def _saturation(row: dict[str, Any], counts: np.ndarray, threshold: int) -> pl.DataFrame:
    """The mean over all random subsets, which needs no draw: a gene's count in one is binomial."""
    distinct, genes = np.unique(counts[counts > threshold], return_counts=True)
    return pl.DataFrame(
        {
            "sample": row["sample"],
            "fraction": _FRACTIONS,
            "fragments": (_FRACTIONS * row["fragments"]).round().astype(np.int64),
            "genes": bdtrc(threshold, distinct, _FRACTIONS[:, None]) @ genes,
        }
    )
