"""The shards in which both kinds read their samples, and the tally of what became of the reads."""

import json
from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Any

from models.analysis import Parameters
from models.formats.inputs import open_inputs
from models.job import Job
from models.psi.check import from_tables
from models.psi.kind import READ_STAGE
from models.psi.loci import load_loci

Shard = dict[str, Any]
"""The number of a `sample`, and either the number of its `table` or the `pieces` of its BAM."""

_TALLY_FILE = "tally.json"


def plan(job: Job[Parameters]) -> list[Shard]:
    if from_tables(job):
        return [
            {"sample": number, "table": table}
            for number, sample in enumerate(job.samples)
            for table in range(len(sample.files["features"]))
        ]
    from models.psi.observe import plan_pieces  # tables need no signal layer

    inputs = open_inputs(job)
    return [
        {"sample": number, "pieces": pieces}
        for number, sample in enumerate(job.samples)
        for pieces in plan_pieces(inputs, sample.name, load_loci(job, sample.role))
    ]


def save_tally(
    job: Job[Parameters], sample: str, fates: Mapping[str, int], statuses: Mapping[str, int]
) -> None:
    (job.folder / _TALLY_FILE).write_text(json.dumps([sample, fates, statuses]))


def checked_tallies(job: Job[Parameters]) -> dict[str, Any]:
    """For the summary. A sample whose signal fits none of its reads is refused."""
    fates: dict[str, Counter[str]] = {sample.name: Counter() for sample in job.samples}
    statuses: dict[str, Counter[str]] = defaultdict(Counter)
    for folder in job.shard_folders(READ_STAGE):
        sample, its_fates, its_statuses = json.loads((folder / _TALLY_FILE).read_text())
        fates[sample].update(its_fates)
        statuses[sample].update(its_statuses)
    if from_tables(job):
        return {"reads_at_sites": fates}
    from models.signal.reads import require_signal

    for sample, counts in statuses.items():
        if counts:
            require_signal(sample, counts)
    return {"reads_at_sites": fates, "records": open_inputs(job).tallies()}
