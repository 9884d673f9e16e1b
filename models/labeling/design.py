"""The stored reads of `label-train`, and the models to fit to them: the final one, and those that test it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from models.errors import InputError
from models.job import Job
from models.labeling.extract import COMPOSITIONS_FILE, READS_FILE
from models.labeling.kind import MEASURE_STAGE, SPLIT_STAGE, TrainParameters
from models.labeling.kmers import BASES
from models.labeling.split import Fold, Split, find_loci, split_reads
from models.labeling.store import ReadStore
from models.labeling.visit import report_fates

LAYERS = ("signal", "basecall", "alignment")
FINAL, MODEL, CONTROLS = "final", "model", "control_against_control"
MIN_READS_PER_CLASS = 25
# More would add hours to the validation, and nothing to its precision.
_ENOUGH_HELD_OUT_READS = 20_000
_ENOUGH_TO_CALIBRATE = 50  # reads of each class


def gather(job: Job[TrainParameters]) -> None:
    fates = report_fates(job, MEASURE_STAGE)
    roles = {sample.name: sample.role for sample in job.samples}
    reads = pl.concat(
        pl.read_parquet(folder / READS_FILE, glob=False).with_columns(shard=pl.lit(number))
        for number, folder in enumerate(job.shard_folders(MEASURE_STAGE))
        if (folder / READS_FILE).exists()
    ).with_columns(role=pl.col("sample").replace_strict(roles))
    shared = (
        reads.group_by("read_id")
        .agg(pl.col("sample").unique().sort())
        .filter(pl.col("sample").list.len() > 1)
    )
    if len(shared):
        first, second = shared["sample"].sort()[0][:2]
        raise InputError(
            f"Samples {first} and {second} hold the same reads; give each run once, in one role."
        )
    for role in ("labeled", "unlabeled"):
        if (count := (reads["role"] == role).sum()) < MIN_READS_PER_CLASS:
            raise InputError(
                f"Only {count} {role} reads can be used; give at least {MIN_READS_PER_CLASS}, and for a "
                "sparse label such as 5EU many thousands."
            )
    reads = reads.with_columns(locus=find_loci(reads), run=pl.struct("sample", "run_id").rank("dense"))
    reads.write_parquet(job.folder / READS_FILE)
    job.write_summary({"reads": fates})


@dataclass(frozen=True)
class Comparison:
    """`labels` has an entry for every stored read, and the folds hold rows of the store."""

    labels: np.ndarray
    split: Split


@dataclass(frozen=True)
class Design:
    job: Job[TrainParameters]

    @cached_property
    def reads(self) -> pl.DataFrame:
        return pl.read_parquet(self.job.stage_folder(SPLIT_STAGE) / READS_FILE, glob=False)

    def column(self, name: str) -> np.ndarray:
        return self.reads[name].to_numpy()

    def has_role(self, *roles: str) -> np.ndarray:
        return self.reads["role"].is_in(roles).to_numpy()

    @property
    def target(self) -> int:
        return BASES.index(self.job.params.base)

    @cached_property
    def uses_trace(self) -> bool:
        if self.job.params.classifier != "paper":
            return False
        from models.labeling.paper.features import has_trace

        return bool(np.all(has_trace(self.column("size"), self.target)))

    @cached_property
    def store(self) -> ReadStore:
        return ReadStore(
            self.job.shard_folders(MEASURE_STAGE), *map(self.column, ("shard", "offset", "size", "length"))
        )

    def compositions(self) -> np.ndarray:
        paths = [folder / COMPOSITIONS_FILE for folder in self.job.shard_folders(MEASURE_STAGE)]
        return np.concatenate([np.load(path) for path in paths if path.exists()])

    @cached_property
    def comparisons(self) -> dict[str, Comparison]:
        labeled, runs = self.has_role("labeled"), self.column("run").astype(np.int64)
        main = self._compare(~self.has_role("control"), labeled, runs, self.job.params.folds)
        comparisons = {FINAL: Comparison(labeled, Split([self._final_fold(labeled)], False, 0))}
        comparisons |= dict.fromkeys((MODEL, *LAYERS), main)
        sizes = np.bincount(runs[~labeled], minlength=2)
        second, first = np.argsort(sizes, kind="stable")[-2:]
        if sizes[second] >= MIN_READS_PER_CLASS:
            comparisons[CONTROLS] = self._compare(
                np.isin(runs, (first, second)), runs == second, 0 * runs, self.job.params.folds
            )
        return comparisons

    def _final_fold(self, labeled: np.ndarray) -> Fold:
        """The saved model scores the controls, and a fifth of the genes if they suffice to calibrate it.

        Otherwise it takes the folds' calibration. So few reads teach only a dense mark, which any fold sees.
        """
        is_control = self.has_role("control")
        fold = self._compare(~is_control, labeled, np.zeros(len(labeled), int), 5).split.folds[0]
        if np.bincount(labeled[fold.test], minlength=2).min() < _ENOUGH_TO_CALIBRATE:
            return Fold(np.flatnonzero(~is_control), np.flatnonzero(is_control))
        return Fold(fold.train, np.append(fold.test, np.flatnonzero(is_control)))

    def _compare(
        self, included: np.ndarray, labels: np.ndarray, runs: np.ndarray, fold_count: int
    ) -> Comparison:
        rows, params = np.flatnonzero(included), self.job.params
        loci = np.unique(self.column("locus")[rows], return_inverse=True)[1]
        split = split_reads(labels[rows], loci, runs[rows], fold_count, np.random.default_rng(params.seed))
        folds: list[Fold] = []
        for fold in split.folds:
            tested = np.concatenate([rows[:0], *(earlier.test for earlier in folds)])
            if len(folds) < 2 or 2 * np.bincount(labels[tested], minlength=2).min() < _ENOUGH_HELD_OUT_READS:
                folds.append(Fold(rows[fold.train], rows[fold.test]))
        return Comparison(labels, Split(folds, split.by_gene, split.classes_by_run))
