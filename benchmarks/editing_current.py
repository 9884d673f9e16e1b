"""What raw current tells about C-to-U editing, on real unmodified RNA002 reads.

First the method cnn's accuracy on held-out sites. Then whether current adds to the default method's evidence:
scattered Ts of the reference become C and the reads are aligned again, so each read there is a true U.
"""

import json
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from numpy.lib.stride_tricks import sliding_window_view
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, roc_curve
from sklearn.model_selection import GroupKFold, cross_val_predict

from benchmarks.editing_inputs import pile_up
from benchmarks.measure import DATA, EPIPORE, measure, report
from models.editing.cnn_network import cross_fit
from models.editing.cnn_windows import Windows, read_windows
from models.editing.mixture.scorer import CLASSES, MixtureScorer
from models.editing.survey import Survey
from models.formats.bases import C, T
from models.formats.inputs import open_inputs
from models.pileup.sites import key_contig, key_position
from models.signal.reads import Status
from models.signal.source import SignalSource
from models.sites.known import reference_windows
from tests.formats.layer import job_before, write_fasta

SETS = {
    "23S, POD5": ("signal/ecoli23s/ivt.bam", "signal/ecoli23s/ref.fa", "signal/ecoli23s/ivt.pod5"),
    "curlcake, FAST5": ("signal/curlcake/unmod.bam", "signal/curlcake/ref.fa", "signal/curlcake/unmod.fast5"),
    "23S, eventalign": (
        "editing/reads/ivt23s_guppy_hac.bam",
        "editing/reads/ecoli_23s.fa",
        "editing/currents/ivt23s_guppy_hac.eventalign.tsv.gz",
    ),
}
FLIP_SPACING = 14
FALSE_RATE = 0.01
LEVELS = (0.05, 0.1, 0.2, 0.3, 0.5)
MIN_DEPTH = 15
NEAR = np.arange(-2, 3)


def flip(fasta: Path, folder: Path) -> tuple[Path, np.ndarray]:
    """The changed FASTA, and the places of its false Cs."""
    contigs, places, origin = {}, [], 0
    for entry in fasta.read_text().split(">")[1:]:
        title, *lines = entry.splitlines()
        bases, at = list("".join(lines).upper()), 0
        while (at := "".join(bases).find("T", at + FLIP_SPACING)) >= 0:
            bases[at] = "C"
            places.append(origin + at)
        contigs[title.split()[0]] = "".join(bases)
        origin += len(bases) + 1
    return write_fasta(folder / "flipped.fa", contigs), np.array(places)


def default_classes(inputs) -> pl.DataFrame:
    """All that the default method takes from a read at a site."""
    scorer = MixtureScorer.learn(Survey("sample", inputs.files, inputs.reference, 0), None, 0)
    parts = []
    for batch in pile_up(inputs, inputs.regions(inputs.region_shards()[0]), [C]):
        keys = batch.keys[batch.columns.visit_site]
        rows = {
            "place": inputs.reference.origins[key_contig(keys)] + key_position(keys),
            "read_id": np.repeat(batch.records.names(), np.diff(batch.columns.visit_borders)),
            "class": scorer.classify(batch),
        }
        parts.append(pl.DataFrame(rows))
    return pl.concat(parts)


def current_evidence(job, inputs) -> pl.DataFrame:
    """Per read and C: the network's log odds, and how much better the levels fit U than C."""
    source, reference = SignalSource(job, job.samples[0], inputs), inputs.reference
    regions = inputs.regions(inputs.region_shards()[0])
    parts, windows = [], []
    for read in source.align(inputs.fetch(job.samples[0].name, regions)):
        if read.status != Status.ALIGNED or read.strand == "-":
            continue
        windows.append(read_windows(read, reference))
        codes = reference.codes(read.chrom)[read.positions]
        sites = 4 + np.flatnonzero(codes[4:-4] == C)
        with_u = sliding_window_view(codes, 9)[sites - 4].copy()
        with_u[:, 4] = T
        u_levels = source.table.levels_pa[sliding_window_view(with_u, 5, axis=1) @ 4 ** np.arange(5)[::-1]]
        c_levels = read.expected[sites[:, None] + NEAR]
        rows = {"place": reference.origins[reference.index_of[read.chrom]] + read.positions[sites]}
        for name, levels in (("aligned", read.mean), ("moves", read.move_mean)):
            seen = levels[sites[:, None] + NEAR]
            gains = np.nan_to_num(
                np.log1p(((seen - c_levels) / 3) ** 2) - np.log1p(((seen - u_levels) / 3) ** 2)
            )
            rows |= {f"{name}{offset}": gain for offset, gain in zip(NEAR, gains.T, strict=True)}
        parts.append(pl.DataFrame(rows).with_columns(read_id=pl.lit(read.read_id)))
    every = Windows.join(windows)
    known = every.select(every.called == every.reference)
    chances = cross_fit(known.values, known.reference == T, known.places, 0, "cpu").probabilities(
        every.values, every.places
    )
    network = {
        "place": every.places,
        "read_id": every.read_ids.astype(str),
        "network": np.log((chances + 1e-4) / (1.0001 - chances)),
    }
    return pl.concat(parts).join(pl.DataFrame(network), ["place", "read_id"])


def true_u_kept(scores: np.ndarray, is_u: np.ndarray) -> float:
    """At the false rate, between the two nearest thresholds."""
    false_rates, true_rates, _ = roc_curve(is_u, scores)
    return float(np.interp(FALSE_RATE, false_rates, true_rates))


def site_precisions(log_ratios: np.ndarray, places: np.ndarray, is_u: np.ndarray) -> np.ndarray:
    """Average precision in seeded resamples of the sites, with 2% of them edited.

    An edited site is a real C site in which a share of the reads is swapped for those of one true-U site.
    """
    rng, levels = np.random.default_rng(0), np.geomspace(0.02, 0.9, 12)[:, None]

    def sites(chosen: np.ndarray) -> list[np.ndarray]:
        found = (np.exp(log_ratios[places == place]) for place in np.unique(places[chosen]))
        return [ratios for ratios in found if len(ratios) >= MIN_DEPTH]

    def evidence(ratios: np.ndarray) -> float:
        return float(np.log1p(levels * (ratios - 1)).sum(1).max())

    unedited, donors = sites(~is_u), sites(is_u)
    edited = np.empty((len(donors), len(LEVELS), 10))
    for donor, level, draw in np.ndindex(edited.shape):
        ratios = rng.permutation(unedited[rng.integers(len(unedited))])
        swapped = max(round(LEVELS[level] * len(ratios)), 1)
        ratios[:swapped] = rng.choice(donors[donor], swapped)
        edited[donor, level, draw] = evidence(ratios)
    clean, precisions = np.array(list(map(evidence, unedited))), []
    for _ in range(200):
        positive, negative = rng.choice(edited, len(edited)).ravel(), rng.choice(clean, len(clean))
        labels = np.arange(len(positive) + len(negative)) < len(positive)
        weights = np.where(labels, 0.02 / len(positive), 0.98 / len(negative))
        precisions.append(
            average_precision_score(labels, np.append(positive, negative), sample_weight=weights)
        )
    return np.array(precisions)


def added_value(name: str, bam: Path, fasta: Path, signal: Path, folder: Path) -> None:
    flipped, true_places = flip(fasta, folder)
    measure(
        [
            *EPIPORE,
            "run",
            "align",
            "--reads",
            bam,
            "--reference",
            flipped,
            "--spliced=false",
            "--out",
            folder / "a",
        ]
    )
    inputs = {"alignments": folder / "a" / "aligned.bam", "reference": flipped, "signal": signal}
    job = job_before("editing", "currents", folder / "job", inputs, method="cnn")
    prepared = open_inputs(job)
    rows = (
        default_classes(prepared)
        .join(current_evidence(job, prepared), ["place", "read_id"])
        .sort("place", "read_id")
    )
    places, classes = rows["place"].to_numpy(), rows["class"].to_numpy()
    is_u, says_u = np.isin(places, true_places), (classes > 0) & (classes < CLASSES - 1)
    # The default method also knows a site's neighbours, which the current would otherwise only give away.
    flanks = np.delete(reference_windows(prepared.reference, places, np.zeros(len(places), bool), 2), 2, 1)
    context = np.eye(5)[flanks].reshape(len(places), -1)
    calls = np.column_stack([np.eye(CLASSES)[classes], context * says_u[:, None], context])
    current = rows.drop("place", "read_id", "class").to_numpy()
    at_u_calls = np.column_stack([calls, current * says_u[:, None]])
    evidence = {
        "default evidence": calls,
        "with the current of U calls": at_u_calls,
        "with the current of every read": np.column_stack([at_u_calls, current * ~says_u[:, None]]),
    }
    report(f"{name}: true-U reads at {len(np.unique(places[is_u]))} sites", is_u.sum())
    precisions = []
    for label, features in evidence.items():
        # The combination is fitted on the truth of other sites, which no real job has.
        model, folds = LogisticRegression(max_iter=1000), GroupKFold(5)
        scores = cross_val_predict(model, features, is_u, groups=places, cv=folds, method="decision_function")
        precisions.append(site_precisions(scores - np.log(is_u.sum() / (~is_u).sum()), places, is_u))
        low, high = np.quantile(precisions[-1] - precisions[0], [0.025, 0.975])
        report(f"  {label}: true U kept at 1% false U", true_u_kept(scores, is_u))
        report("    average precision of sites", precisions[-1].mean(), f"(change {low:+.3f} to {high:+.3f})")


def main() -> None:
    for name, paths in SETS.items():
        bam, fasta, signal = (DATA / path for path in paths)
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            options = ["--alignments", bam, "--reference", fasta, "--signal", signal, "--method", "cnn"]
            usage = measure([*EPIPORE, "run", "editing", *options, "--threads", "1", "--out", folder / "cnn"])
            summary = json.loads((folder / "cnn" / "summary.json").read_text())
            (figures,) = (sample["validation"] for sample in summary["cnn"].values())
            report(f"{name}: cnn accuracy on {figures['sites']} held-out sites", figures["accuracy"])
            report("  AUC", figures["auc"])
            report("  sites called, all false", summary["called_sites"])
            report("  whole command", usage.cpu_s, "CPU s")
            if "eventalign" not in name:
                added_value(name, bam, fasta, signal, folder)


if __name__ == "__main__":
    main()
