"""Runs the shared input stages in this process, for tests that try many variants of a file."""

from dataclasses import replace
from itertools import takewhile
from pkgutil import resolve_name

import numpy as np
import pysam

from models.analysis import Kind, Parameters, Role
from models.catalog import load_kind
from models.formats.detect import InputFile
from models.formats.roles import ALIGNMENTS_OR_RUN, REFERENCE, STAGES_BY_POSITION
from models.job import Job
from models.request import build_request

READS = Role("alignments", ALIGNMENTS_OR_RUN, "", required=False, many=True, sample="sample")


def request_for(inputs, stages=STAGES_BY_POSITION, roles=(), check="models.formats.check:check_alignments"):
    kind = Kind("probe", "", (READS, REFERENCE, *roles), Parameters, (), stages, check, "")
    return build_request(kind, _input_files(inputs), Parameters(), InputFile.from_path)


def job_before(kind_name, stage_name, folder, inputs, **params):
    """The job that a stage of a real kind would see."""
    kind = load_kind(kind_name)
    earlier = takewhile(lambda stage: stage.name != stage_name, kind.stages)
    kind = replace(kind, stages=tuple(earlier))
    return run_stages(
        build_request(kind, _input_files(inputs), kind.parameters(**params), InputFile.from_path), folder
    )


def _input_files(inputs):
    return {
        role: [InputFile.from_path(path) for path in (paths if isinstance(paths, list) else [paths])]
        for role, paths in inputs.items()
    }


def run_stages(request, folder):
    """The job that a stage after the request's stages would see."""
    finished = {}

    def job(name):
        (folder / name).mkdir(parents=True)
        return Job(**vars(request), folder=folder / name, finished=dict(finished), device="cpu")

    for stage in request.kind.stages:
        shards = [[shard] for shard in resolve_name(stage.plan)(job(stage.name))] if stage.plan else [[]]
        jobs = [job(f"{stage.name}-{number}") for number in range(len(shards))]
        for step, shard in zip(jobs, shards, strict=True):
            resolve_name(stage.run)(step, *shard)
        finished[stage.name] = [step.folder for step in jobs]
    return job("next")


def random_contigs(rng, lengths):
    return {name: "".join(rng.choice(list("ACGT"), length)) for name, length in lengths.items()}


def write_fasta(path, contigs):
    path.write_text("".join(f">{name}\n{sequence}\n" for name, sequence in contigs.items()))
    return path


def exact_read(header, contigs, name, chrom, start, length, intron=0, flag=0):
    """A read without errors, with an intron in its middle if asked."""
    half = length // 2
    record = pysam.AlignedSegment(header)
    record.query_name, record.flag, record.mapping_quality = name, flag, 60
    record.reference_name, record.reference_start = chrom, start
    record.cigarstring = f"{half}M{intron}N{length - half}M" if intron else f"{length}M"
    spanned = contigs[chrom][start : start + length + intron]
    record.query_sequence = spanned[:half] + spanned[half + intron :]
    record.query_qualities = pysam.qualitystring_to_array("5" * length)
    return record


def header_for(contigs, sort_order="unknown"):
    lines = [{"SN": name, "LN": len(sequence)} for name, sequence in contigs.items()]
    return pysam.AlignmentHeader.from_dict({"HD": {"VN": "1.6", "SO": sort_order}, "SQ": lines})


def random_reads(rng, header, contigs, count, prefix="read"):
    reads = []
    for number in range(count):
        chrom = str(rng.choice(list(contigs)))
        length, intron = int(rng.integers(30, 120)), int(rng.choice([0, 0, 0, 150]))
        start = int(rng.integers(0, len(contigs[chrom]) - length - intron + 1))
        flag = int(rng.choice([0, 16, 256, 2048], p=[0.45, 0.45, 0.05, 0.05]))
        reads.append(exact_read(header, contigs, f"{prefix}{number}", chrom, start, length, intron, flag))
    return reads


def by_position(reads):
    return sorted(reads, key=lambda read: (np.uint32(np.int32(read.reference_id)), read.reference_start))


def write_reads(path, header, reads, mode="wb", **options):
    with pysam.AlignmentFile(path, mode, header=header, **options) as stream:
        for read in reads:
            stream.write(read)
    return path
