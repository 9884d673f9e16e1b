"""Simulated inputs for every kind in awkward shapes. `tenths` is their size, in tenths of the full one."""

import copy
import uuid
from array import array
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import cycle
from pathlib import Path

import numpy as np
import pod5
import polars as pl
import pysam
from pod5.signal_tools import vbz_compress_signal_chunked

from benchmarks.signal_data import write_fast5
from models.formats.raw import RawRead
from models.simulate.enrichment import SYNTHETIC, simulate_assay
from models.simulate.example import Output
from models.simulate.kinetics import Perturbation, isoform_ids, simulate_experiment
from models.simulate.labeling import Analog, random_genes, simulate_labeling
from models.simulate.molecules import Scenario, simulate_molecules
from models.simulate.reads import random_sequence, write_fasta
from models.simulate.stability import simulate_rnas

ANALOG = Analog(shift_sd=2.0, incorporation=0.5, miscall_rate=0.4)


@dataclass(frozen=True)
class Case:
    kind: str
    inputs: Mapping[str, Path | Output]
    params: Mapping[str, object] = field(default_factory=dict)
    peer: Sequence[str | Path] = ()


@dataclass(frozen=True)
class Layout:
    """Copy i of the `genes` has `depths[i]` reads of each class. `idle_contigs` have none."""

    genes: Sequence[int]
    depths: Sequence[int]
    idle_contigs: int = 0
    samples: int = 2
    fast5_files: int = 0


def read_cases(folder: Path, layout: Layout) -> Iterator[Case]:
    """Every kind that takes reads. Half of the samples carry an analog, and the others are their controls."""
    rng = np.random.default_rng(0)
    genes = random_genes(rng, layout.genes)
    contigs = {
        f"{gene}-{number}": genes[gene] for number, gene in zip(range(len(layout.depths)), cycle(genes))
    }
    used = list(contigs)
    contigs |= {
        f"idle{number}": random_sequence(rng, layout.genes[0]) for number in range(layout.idle_contigs)
    }
    fasta, gtf = write_fasta(folder / "genome.fa", contigs), folder / "genes.gtf"
    pysam.faidx(str(fasta))
    gtf.write_text(
        "".join(
            f'{name}\tsimulated\texon\t1\t{len(text)}\t.\t+\t.\tgene_id "{name}"; transcript_id "{name}.1";\n'
            for name, text in contigs.items()
        )
    )
    runs: dict[bool, list[dict[str, str]]] = {True: [], False: []}
    for is_new, listed in runs.items():
        count = max(len(genes), min(1000, 500_000 // layout.genes[0]))
        template = simulate_labeling(
            folder, f"template{is_new}", genes, count, is_new, ANALOG, abundances=np.ones(len(genes))
        ).files
        pools = _pools(template.bam, template.pod5, rng)
        for number in range(layout.samples // 2):
            stem = folder / f"{'new' if is_new else 'old'}{number}"
            listed.append(
                _write_run(stem, pools, contigs, dict(zip(used, layout.depths, strict=True)), layout, rng)
            )

    def sheet(kind: str, roles: tuple[str, str], *columns: str) -> dict[str, Path]:
        rows = [
            {"sample": run["sample"], "role": role, **{column: run[column] for column in columns}}
            for role, listed in zip(roles, runs.values(), strict=True)
            for run in listed
        ]
        pl.DataFrame(rows).write_csv(folder / f"{kind}.csv")
        return {"samples": folder / f"{kind}.csv", "reference": fasta}

    plain, controlled, standards = ("sample", "sample"), ("sample", "control"), ("modified", "unmodified")
    both = "alignments", "signal"
    if not layout.fast5_files:
        bams = [folder / run["alignments"] for listed in runs.values() for run in listed]
        pileup = ["mpileup", "-B", "-Q0", "-d10000000", "-f", fasta]
        yield Case(
            "editing",
            sheet("editing", controlled, "alignments"),
            peer=["bcftools", *pileup, "-I", "-Ou", *bams],
        )
        yield Case(
            "psi-detect", sheet("psi-detect", controlled, "alignments"), peer=["samtools", *pileup, *bams]
        )
        yield Case("modifications", sheet("modifications", controlled, "alignments"))
        yield Case("isoforms", sheet("isoforms", plain, "alignments") | {"annotation": gtf})
        counts = ["featureCounts", "-L", "-a", gtf, "-o", folder / "counts.tsv", *bams]
        yield Case("count", sheet("count", plain, "alignments") | {"annotation": gtf}, peer=counts)
    if not layout.fast5_files and layout.samples == 2:
        fastq = folder / "reads.fq"
        pysam.fastq("-0", str(fastq), str(bams[0]))
        minimap2 = ["minimap2", "-ax", "splice", "-uf", "-k14", "-t1", fasta, fastq]
        yield Case("align", {"reads": fastq, "reference": fasta}, peer=minimap2)
    yield Case("signal-align", sheet("signal-align", plain, *both))
    yield Case("polya", sheet("polya", plain, *both))
    site = f"{used[0]}:{contigs[used[0]].index('T', 100) + 1}"
    yield Case("psi-train", sheet("psi-train", standards, *both), {"site": [site]})
    model = {"model": Output("psi-train", "model.safetensors")}
    yield Case("psi-quantify", sheet("psi-quantify", controlled, *both) | model)
    yield Case("analog", sheet("analog", standards, *both))
    yield Case(
        "label-train", sheet("label-train", ("labeled", "unlabeled"), *both), {"folds": 2, "epochs": 1}
    )
    yield Case(
        "label", sheet("label", controlled, *both) | {"model": Output("label-train", "model.safetensors")}
    )


Pool = list[tuple[pysam.AlignedSegment, pod5.CompressedRead, RawRead]]


def _pools(bam: Path, signal: Path, rng: np.random.Generator) -> dict[str, Pool]:
    """Each gene's reads, with random calls of m6A added."""
    pools: dict[str, Pool] = {}
    with pysam.AlignmentFile(str(bam)) as records, pod5.Reader(signal) as reader:
        reads = {str(read.read_id): read.to_read() for read in reader.reads()}
        for record in records:
            calls = record.query_sequence.count("A")
            record.set_tag("MM", "A+a?" + ",0" * calls + ";")
            record.set_tag("ML", array("B", (255 * rng.beta(0.2, 3, calls)).astype(np.uint8)))
            read = reads[record.query_name]
            fields = {name: value for name, value in vars(read).items() if name != "signal"}
            chunks, lengths = vbz_compress_signal_chunked(read.signal)
            packed = pod5.CompressedRead(**fields, signal_chunks=chunks, signal_chunk_lengths=lengths)
            raw = RawRead(
                read.signal, read.calibration.offset, read.calibration.scale, read.run_info.sample_rate
            )
            pools.setdefault(record.reference_name, []).append((record, packed, raw))
    return pools


def _write_run(
    stem: Path,
    pools: Mapping[str, Pool],
    contigs: Mapping[str, str],
    depths: Mapping[str, int],
    layout: Layout,
    rng: np.random.Generator,
) -> dict[str, str]:
    """Returns its cells in a sheet."""
    header = pysam.AlignmentHeader.from_references(list(contigs), list(map(len, contigs.values())))
    bam, reads = stem.with_suffix(".bam"), []
    with pysam.AlignmentFile(str(bam), "wb", header=header) as out:
        homed = {
            gene: [
                pysam.AlignedSegment.from_dict(r.to_dict() | {"ref_name": next(iter(contigs))}, header)
                for r, *_ in pool
            ]
            for gene, pool in pools.items()
        }
        for number, (contig, depth) in enumerate(depths.items()):
            gene = contig.split("-")[0]
            for drawn in rng.integers(len(pools[gene]), size=depth):
                record, read_id = copy.copy(homed[gene][drawn]), uuid.UUID(bytes=rng.bytes(16), version=4)
                record.query_name, record.reference_id = str(read_id), number
                out.write(record)
                reads.append((read_id, *pools[gene][drawn][1:]))
    order = rng.permutation(len(reads))
    if layout.fast5_files:
        (signal := stem).mkdir()
        for number, share in enumerate(np.array_split(order, layout.fast5_files // layout.samples)):
            write_fast5(signal / f"{number}.fast5", ((str(reads[i][0]), reads[i][2]) for i in share))
    else:
        with pod5.Writer(signal := stem.with_suffix(".pod5")) as writer:
            for share in np.array_split(order, 1 + len(order) // 1000):
                writer.add_reads([replace(reads[i][1], read_id=reads[i][0]) for i in share])
    return {"sample": stem.name, "alignments": bam.name, "signal": signal.name}


def count_cases(folder: Path, libraries: int, genes: int) -> Iterator[Case]:
    (folder / "assay").mkdir()
    assay = simulate_assay(donors=libraries // 2, genes=genes).write(folder / "assay")
    yield Case("enrichment", assay, {"synthetic": list(SYNTHETIC)})
    yield Case("cohort", assay, {"synthetic": list(SYNTHETIC)})
    cohort = {"cohort": Output("cohort", "cohort.safetensors")}
    yield Case("clock-train", cohort)
    yield Case(
        "clock",
        {
            "model": Output("clock-train", "model.safetensors"),
            "features": assay["counts"],
            "samples": assay["samples"],
        },
    )


def table_cases(folder: Path, libraries: int, features: int, depth: int) -> Iterator[Case]:
    """`depth` is a feature's mean number of reads in a library."""
    rng = np.random.default_rng(0)
    for name in ("kinetics", "sites"):
        (folder / name).mkdir()
    half_lives, conditions = (
        rng.lognormal(np.log(100), 0.7, features),
        {"a": Perturbation(), "b": Perturbation(2)},
    )
    abundance = depth * rng.lognormal(-1, np.sqrt(2), features)
    sheet = simulate_experiment(
        rng,
        folder / "kinetics",
        isoform_ids(features, 2),
        abundance,
        half_lives,
        conditions,
        libraries // 2,
        ambiguous_share=0.2,
    )
    yield Case("kinetics", {"samples": sheet}, {"pulse_minutes": 60})
    yield Case("kinetics-compare", {"samples": sheet}, {"pulse_minutes": 60})

    rows, sites = (
        [],
        {"chrom": "gene", "position": np.arange(features) + 1, "strand": "+", "effective_reads": 50},
    )
    for number in range(libraries):
        rows.append({"sample": f"s{number}", "condition": "ab"[number % 2], "sites": f"{number}.csv"})
        levels = rng.binomial(50, 0.3, features) / 50
        pl.DataFrame(sites | {"level": levels}).write_csv(folder / "sites" / rows[-1]["sites"])
    pl.DataFrame(rows).write_csv(folder / "sites/samples.csv")
    yield Case("compare", {"samples": folder / "sites/samples.csv"})


def unsheeted_cases(folder: Path, genes: int, depth: int, rnas: int, length: int) -> Iterator[Case]:
    yield Case("molecules", simulate_molecules(Scenario(genes, depth, planted_share=0.2)).write(folder))
    simulate_rnas(np.random.default_rng(0), rnas, length).write_csv(folder / "half_lives.csv")
    yield Case("stability", {"half_lives": folder / "half_lives.csv"})


def short_contigs(folder: Path, tenths: int) -> Iterator[Case]:
    depths = [20] * (50 * tenths) + [1] * (1000 * tenths)
    yield from read_cases(folder, Layout([240] * 50, depths, idle_contigs=20_000 * tenths - len(depths)))
    yield from count_cases(folder, libraries=24, genes=20_000 * tenths)
    yield from table_cases(folder, libraries=4, features=20_000 * tenths, depth=3)
    yield from unsheeted_cases(folder, genes=2000 * tenths, depth=20, rnas=500 * tenths, length=240)


def deep_gene(folder: Path, tenths: int) -> Iterator[Case]:
    yield from read_cases(folder, Layout([240], [5000 * tenths]))
    yield from unsheeted_cases(folder, genes=1, depth=100_000 * tenths, rnas=200, length=1000 * tenths)


def long_reads(folder: Path, tenths: int) -> Iterator[Case]:
    yield from read_cases(folder, Layout([10_000 * tenths], [60]))


def fast5_files(folder: Path, tenths: int) -> Iterator[Case]:
    yield from read_cases(folder, Layout([240] * 10, [100 * tenths] * 10, fast5_files=400 * tenths))


def libraries(folder: Path, tenths: int) -> Iterator[Case]:
    yield from read_cases(folder, Layout([240] * 4, [25] * 4, samples=50 * tenths))
    yield from count_cases(folder, libraries=50 * tenths, genes=2000)
    yield from table_cases(folder, libraries=50 * tenths, features=200, depth=20)


SHAPES: Mapping[str, Callable[[Path, int], Iterator[Case]]] = {
    "contigs": short_contigs,
    "deep": deep_gene,
    "long": long_reads,
    "files": fast5_files,
    "libraries": libraries,
}
