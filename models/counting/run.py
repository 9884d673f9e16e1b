"""The stage that counts. A shard holds whole files, since a read's mate may lie anywhere in its file."""

from pathlib import Path

import numpy as np

from models.counting.fragments import STRANDS, FragmentCounter
from models.counting.genes import ExonMap, load_genes, load_map
from models.counting.kind import CountParameters
from models.counting.reads import find_hits
from models.errors import InputError
from models.formats.alignments import open_alignments
from models.formats.contigs import list_names, match_contigs
from models.formats.detect import InputFile
from models.formats.inputs import alignment_files, job_reference, prepared_paths
from models.formats.prepare import prepare_file
from models.formats.records import read_records
from models.job import Job

_SECONDARY_OR_SUPPLEMENTARY = 0x900


def count_files(job: Job[CountParameters], numbers: list[int]) -> None:
    files, gene_count = alignment_files(job), len(load_genes(job.stage_folder("genes")))
    exon_map, contigs = load_map(job.stage_folder("genes"))
    for number in numbers:
        file = files[number][1]
        counter = FragmentCounter(job.params, np.zeros((len(STRANDS), gene_count), np.int64))
        extra_alignments = _count(file.name, _as_bam(job, file, number), exon_map, contigs, counter)
        tally = [*counter.fates.values(), extra_alignments]
        np.savez(job.folder / f"counts-{number}.npz", counts=counter.counts, tally=tally)
        prepared_paths(job.folder, number)[1].unlink(missing_ok=True)


def _as_bam(job: Job[CountParameters], file: InputFile, number: int) -> Path:
    with open_alignments(file.path, file.name) as alignments:
        if alignments.is_bam and alignments.compression == "BGZF":
            return file.path
    index_path, copy_path = prepared_paths(job.folder, number)
    prepare_file(file, job_reference(job), index_path, copy_path, need_order=False)
    return copy_path


def _count(name: str, path: Path, exon_map: ExonMap, contigs: list[str], counter: FragmentCounter) -> int:
    """Returns the number of secondary and supplementary records."""
    with open_alignments(path, name) as bam:
        header, first_record = bam.references, bam.tell()
    contig_of = np.array([*match_contigs(header, contigs), -1])
    if contig_of.max() < 0:
        raise InputError(
            f"No contig of {name} ({list_names(header)}) is in the annotation ({list_names(contigs)}); "
            "give the annotation of the genome that the reads were aligned to."
        )
    extra_alignments = 0
    for records in read_records(path, name, [(first_record, path.stat().st_size << 16)]):
        primary = records.core["flag"] & _SECONDARY_OR_SUPPLEMENTARY == 0
        extra_alignments += int(np.sum(~primary))
        counter.add(find_hits(records if primary.all() else records.select(primary), contig_of, exon_map))
    counter.settle(last=True)
    return extra_alignments
