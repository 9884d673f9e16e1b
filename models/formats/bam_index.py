"""One pass over a BAM gives its true order, a tally of its records, its volume by place, and an index.

The file is cut into *runs* of neighbouring records. A run ends after a few dozen records, or where the
next read overlaps none before it, so the runs also trace the stretches of the reference that reads cover.
"""

from array import array
from dataclasses import dataclass, fields
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from models.formats.alignments import FATES, fate, open_alignments, read_records

_RECORDS_PER_RUN = 32


@dataclass(frozen=True)
class BamIndex:
    """Run i lies between the virtual offsets i and i + 1.

    `tids`, `starts`, `ends` and `bases` describe a run's primary records; its tid is -1 if it has none.
    `fates` counts the records in the order of `FATES`.
    """

    offsets: NDArray[np.int64]
    tids: NDArray[np.int64]
    starts: NDArray[np.int64]
    ends: NDArray[np.int64]
    bases: NDArray[np.int64]
    fates: NDArray[np.int64]

    def save(self, path: Path, contig_of: NDArray[np.int64]) -> None:
        np.savez(path, contig_of=contig_of, **vars(self))

    @classmethod
    def load(cls, path: Path) -> tuple["BamIndex", NDArray[np.int64]]:
        with np.load(path) as saved:
            return cls(*(saved[field.name] for field in fields(cls))), saved["contig_of"]


def index_bam(path: Path, name: str, need_order: bool) -> BamIndex | None:
    """None, as soon as it shows, if order is needed and the primary records are not sorted by position."""
    runs = array("q")
    fates = dict.fromkeys(FATES, 0)
    last_tid = last_start = covered_to = -1
    run_tid, run_start, run_end, run_bases, run_records = -1, 0, 0, 0, 0
    with open_alignments(path, name) as bam:
        run_offset = offset = bam.tell()
        for record in read_records(bam, name):
            its_fate = fate(record, need_qualities=True)
            fates[its_fate] += 1
            placed = its_fate == "primary" or its_fate == "no_qualities"
            after_gap = False
            if placed:
                tid, start, end = record.reference_id, record.reference_start, record.reference_end or 0
                if need_order and (tid < last_tid or (tid == last_tid and start < last_start)):
                    return None
                after_gap = tid != last_tid or start > covered_to
                last_tid, last_start, covered_to = tid, start, end if after_gap else max(covered_to, end)
            if run_records == _RECORDS_PER_RUN or (after_gap and run_records):
                runs.extend((run_offset, run_tid, run_start, run_end, run_bases))
                run_offset, run_tid, run_start, run_end, run_bases, run_records = offset, -1, 0, 0, 0, 0
            if placed:
                if run_tid < 0:
                    run_tid, run_start = tid, start
                run_end = max(run_end, end)
                run_bases += record.query_alignment_length
            run_records += 1
            offset = bam.tell()
    runs.extend((run_offset, run_tid, run_start, run_end, run_bases))
    offsets, tids, starts, ends, bases = np.frombuffer(runs, np.int64).reshape(-1, 5).T
    return BamIndex(np.append(offsets, offset), tids, starts, ends, bases, np.array(list(fates.values())))
