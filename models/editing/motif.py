"""How much the sequence around a site resembles an editing enzyme's motif.

The paper reads twice the log ratio as χ², though its two hypotheses are not nested. The empirical p ranks the
ratio among the Cs that the job's own reads cover well.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from models.analysis import Parameters
from models.editing.pools import list_pools
from models.editing.stages import EditingJob, load_counts
from models.editing.workflow_declarations import MOTIF
from models.errors import InputError
from models.formats.bases import C
from models.formats.detect import TABLES, InputFile
from models.formats.inputs import open_inputs
from models.formats.reference import Reference
from models.formats.shards import Positions
from models.formats.tables import read_table
from models.job import Job
from models.pileup.sites import key_contig, key_position, key_reverse
from models.sites.known import read_known_sites, reference_windows
from models.sites.placing import site_places

Matrix = NDArray[np.float64]  # [offset, base A C G T]; each row sums to 1

_MOTIF_FILE = "motif.npz"
_BASES = ("A", "C", "G", "T")
_FLANK = 25
_MIN_FREQUENCY = 1e-4
_MAX_MATRIX_BYTES = 1 << 20
_MIN_KNOWN_SITES = 10
_PRIOR_SITES = 8  # a learned matrix starts from this many sites' worth of background
_NULL_SITES = 50_000
_MIN_REAL_NULL_SITES = 1000
_SITES_PER_BATCH = 200_000


@dataclass(frozen=True)
class Motif:
    """`null` holds the background's log ratios, sorted. A site that the motif was learned from is scored
    without itself: `known_places` are sorted, and `known_ratios` are theirs."""

    weights: NDArray[np.float64]
    null: NDArray[np.float64]
    known_places: Positions
    known_ratios: NDArray[np.float64]

    def score(self, reference: Reference, sites: pl.DataFrame) -> pl.DataFrame:
        """Add the log ratio and its two p-values to rows with chrom, position and strand."""
        from scipy.special import erfc

        places, reverse = site_places(sites, reference), (sites["strand"] == "-").to_numpy()
        ratios = np.empty(len(places))
        for start in range(0, len(places), _SITES_PER_BATCH):
            batch = slice(start, start + _SITES_PER_BATCH)
            windows = reference_windows(reference, places[batch], reverse[batch], len(self.weights) // 2)
            ratios[batch] = _log_ratios(self.weights, windows)
        known = np.isin(places, self.known_places)
        ratios[known] = self.known_ratios[self.known_places.searchsorted(places[known])]
        as_high = len(self.null) - self.null.searchsorted(ratios)
        return sites.with_columns(
            motif_log_ratio=ratios,
            motif_p_value=(as_high + 1) / (len(self.null) + 1),
            motif_chi2_p_value=erfc(np.sqrt(np.maximum(ratios, 0))),
        )


def add_motif(job: Job[Parameters], reference: Reference, sites: pl.DataFrame) -> pl.DataFrame:
    """`sites` with the motif's columns, if the job has a motif."""
    if not job.shard_folders("motif"):
        return sites
    with np.load(job.stage_folder("motif") / _MOTIF_FILE) as arrays:
        return Motif(**arrays).score(reference, sites)


def check_motif(job: EditingJob, _: int) -> None:
    """Before the long pass, which the background waits for."""
    _read_motif(job.files(MOTIF.name), open_inputs(job).reference)


def prepare_motif(job: EditingJob, _: int) -> None:
    reference, rng = open_inputs(job).reference, np.random.default_rng(job.params.seed)
    matrices, known = _read_motif(job.files(MOTIF.name), reference)
    flank = len(matrices[0]) // 2 if matrices else _FLANK
    known_places = np.empty(0, np.int64) if known is None else known["place"].to_numpy()
    places, reverse = _counted_cs(job, reference, rng)
    unknown = ~np.isin(places, known_places)
    background_windows = reference_windows(reference, places[unknown], reverse[unknown], flank)

    # Of two matrices, in either order, the background is the one with less to say.
    matrices.sort(key=lambda matrix: -float((matrix * np.log(matrix)).sum()))
    background = matrices[1] if len(matrices) == 2 else _frequencies(_count(background_windows) + 1)
    if known is None:
        edited, known_ratios = matrices[0], np.empty(0)
    else:
        windows = reference_windows(reference, known_places, known["reverse"].to_numpy(), flank)
        counts = _count(windows) + _PRIOR_SITES * background
        edited = _frequencies(counts)
        without_one = np.maximum(counts - 1, _MIN_FREQUENCY) / (counts.sum(1, keepdims=True) - 1)
        known_ratios = _log_ratios(_weights(without_one, background), windows)
        columns = {"base": _BASES} | {str(offset): row for offset, row in enumerate(edited)}
        pl.DataFrame(columns).write_csv(job.output_path("motif.tsv"), separator="\t")

    is_real = len(background_windows) >= _MIN_REAL_NULL_SITES
    if not is_real:  # an amplicon has too few Cs to rank among
        draws = [rng.choice(len(_BASES), _NULL_SITES, p=row) for row in background]
        background_windows = np.column_stack(draws).astype(np.uint8)
    weights = _weights(edited, background)
    motif = Motif(weights, np.sort(_log_ratios(weights, background_windows)), known_places, known_ratios)
    np.savez(job.folder / _MOTIF_FILE, **vars(motif))
    summary = {"learned_from_sites": len(known_places), "background_sites": len(background_windows)}
    job.write_summary({"motif": {**summary, "background": "covered" if is_real else "simulated"}})


def _read_motif(files: Sequence[InputFile], reference: Reference) -> tuple[list[Matrix], pl.DataFrame | None]:
    """Matrices, or else known sites."""
    matrices = [matrix for file in files if (matrix := _read_matrix(file)) is not None]
    if matrices and (len(matrices) != len(files) or len(files) > 2 or len({*map(len, matrices)}) > 1):
        raise InputError("Give 'motif' as one or two matrices of the same width, or as lists of sites.")
    return matrices, None if matrices else _edited_sites(files, reference)


def _read_matrix(file: InputFile) -> Matrix | None:
    """Frequencies or counts, with the bases down the side or along the top. None for any other table."""
    if file.format not in TABLES or file.path.stat().st_size > _MAX_MATRIX_BYTES:
        return None
    table = read_table(file, header=False)
    grid = table.cells.cast(pl.String).fill_null("")
    for cells in (grid, grid[:1000].transpose()) if file.format != "parquet" else (grid,):
        labels = cells[:, 0].str.to_uppercase().replace("U", "T").to_list()
        if len(labels) <= 2 * len(_BASES) and all(labels.count(base) == 1 for base in _BASES):
            rows = cells[[labels.index(base) for base in _BASES], 1:]
            values = rows.select(pl.all().str.replace(",", ".").cast(pl.Float64, strict=False)).to_numpy().T
            if not (np.isfinite(values).all() and (values >= 0).all() and values.sum(1).all()):
                raise InputError(f"{file.name} has a cell that is no frequency or count; correct the matrix.")
            if len(values) % 2 == 0 or values[len(values) // 2].argmax() != C:
                raise InputError(f"{file.name} is not centred on a C; give as many offsets on either side.")
            return _frequencies(values)
    return None


def _edited_sites(files: Sequence[InputFile], reference: Reference) -> pl.DataFrame:
    sites = pl.concat(read_known_sites(file, reference)[0] for file in files)
    sites = sites.filter("edited").unique("place").sort("place")
    if sites.height < _MIN_KNOWN_SITES:
        raise InputError(
            f"{files[0].name} has only {sites.height} edited sites to learn a motif from; give at least "
            f"{_MIN_KNOWN_SITES}, or give matrices."
        )
    return sites


def _counted_cs(
    job: EditingJob, reference: Reference, rng: np.random.Generator
) -> tuple[Positions, NDArray[np.bool_]]:
    """Places and strands of a draw from the sites of all samples, each site as likely as any other."""
    keys, draws = np.empty(0, np.int64), np.empty(0)
    for folder in job.shard_folders("count"):
        found = np.unique(np.concatenate([load_counts(folder, pool).key for pool in list_pools(job)]))
        keys, draws = np.append(keys, found), np.append(draws, rng.random(len(found)))
        kept = np.argsort(draws)[:_NULL_SITES]
        keys, draws = keys[kept], draws[kept]
    return reference.origins[key_contig(keys)] + key_position(keys), key_reverse(keys)


def _count(windows: NDArray[np.uint8]) -> NDArray[np.float64]:
    return np.column_stack([(windows == base).sum(0) for base in range(len(_BASES))]).astype(np.float64)


def _frequencies(counts: NDArray[np.float64]) -> Matrix:
    floored = np.maximum(counts / counts.sum(1, keepdims=True), _MIN_FREQUENCY)
    return floored / floored.sum(1, keepdims=True)


def _weights(edited: Matrix, background: Matrix) -> NDArray[np.float64]:
    """[offset, base code]. An N and the C itself say nothing."""
    weights = np.pad(np.log(edited / background), ((0, 0), (0, 1)))
    weights[len(weights) // 2] = 0
    return weights


def _log_ratios(weights: NDArray[np.float64], windows: NDArray[np.uint8]) -> NDArray[np.float64]:
    ratios = np.zeros(len(windows))
    for offset_weights, bases in zip(weights, np.ascontiguousarray(windows.T), strict=True):
        ratios += offset_weights.take(bases)
    return ratios
