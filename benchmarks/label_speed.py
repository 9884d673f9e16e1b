"""The speed and memory of `label` on real reads of about 600 nt, and of imported weights beside RNAkinet."""

import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

import polars as pl

from benchmarks.label_accuracy import STANDIN, epipore, real_reads
from benchmarks.measure import Usage, report
from benchmarks.measure import measure as measure_command
from benchmarks.signal_data import NATIVE_23S
from benchmarks.signal_speed import repeat_reads
from models.labeling.rnakinet.weights import CHECKPOINTS, import_rnakinet

# RNAkinet's own preprocessing and network, a read at a time as by default. Its command would add the import
# of lightning and a data loader, so this favours it.
_PEER = """
import sys, pod5, torch
from rnakinet.data_utils.read_utils import pad_read_with_zeros, process_pod5_read
from rnakinet.models.model_legacy import RNAkinet
checkpoint, chemistry, *paths = sys.argv[1:]
torch.set_num_threads(1)
torch.set_grad_enabled(False)
network = RNAkinet().eval()
network.load_state_dict(torch.load(checkpoint, "cpu", weights_only=True)["state_dict"])
for path in paths:
    for read in pod5.Reader(path).reads():
        signal = process_pod5_read(read, skip=5000)[None]
        if 5000 <= signal.size <= 400_000:
            signal = pad_read_with_zeros(signal, 400_000) if chemistry == "RNA004" else signal
            print(read.read_id, network(torch.from_numpy(signal)[None]).item())
"""


def report_rate(name: str, usage: Usage, out: Path, at_least: float | None = None) -> None:
    lengths = pl.read_csv(out / "reads.tsv", separator="\t")["length"]
    name = f"{name}, {len(lengths):,} reads of {lengths.mean():.0f} nt"
    report(name, len(lengths) / usage.cpu_s, "reads per CPU s", at_least=at_least)
    report("  peak memory", usage.peak_mb, "MB", at_most=2000)


def trained_model(folder: Path) -> None:
    training = real_reads("labeled_", "ivet_m6a") | real_reads("unlabeled_", "ivet_unmod")
    epipore(
        "label-train",
        folder / "model",
        **training,
        reference=STANDIN / "ivet.fa",
        base="A",
        folds=2,
        epochs=1,
    )
    common = {"model": folder / "model" / "model.safetensors", "reference": NATIVE_23S.fasta}
    for copies in (3, 30):
        run, out = repeat_reads(folder / str(copies), copies, with_fast5=False), folder / f"out{copies}"
        for _ in range(2 if copies == 3 else 1):  # the first run compiles
            usage = epipore(
                "label", out, alignments=run.with_moves.bam, signal=run.with_moves.signal, **common
            )
        report_rate("label with moves", usage, out, 700 if copies == 30 else None)
    usage = epipore("label", out, alignments=run.without_moves.bam, signal=run.with_moves.signal, **common)
    report_rate("label without moves", usage, out, 400)


def imported_models(folder: Path) -> None:
    package = find_spec("rnakinet")
    if package is None or package.origin is None:
        sys.exit("RNAkinet is the peer: pip install --no-deps rnakinet==2.0.1")
    for chemistry, copies in (("RNA002", 5), ("RNA004", 1)):
        import_rnakinet(None, chemistry, folder / "weights")
        sample, control = sorted(
            repeat_reads(folder / chemistry, copies, with_fast5=False).with_moves.signal.iterdir()
        )
        options = {"signal": sample, "control_signal": control, "chemistry": chemistry}
        own = epipore("label", folder / f"out{chemistry}", model=folder / "weights", **options)
        checkpoint = Path(package.origin).parent / "models" / CHECKPOINTS[chemistry][0]
        peer = measure_command([sys.executable, "-c", _PEER, checkpoint, chemistry, sample, control])
        reads = pl.read_csv(folder / f"out{chemistry}" / "fractions.tsv", separator="\t")["reads"].sum()
        report(f"RNAkinet's {chemistry} weights, {reads:,} reads", reads / own.cpu_s, "reads per CPU s")
        report("  against RNAkinet", peer.cpu_s / own.cpu_s, "times as fast", at_least=2)
        report("  peak memory", own.peak_mb, "MB", at_most=2000)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        trained_model(Path(scratch))
        imported_models(Path(scratch))
