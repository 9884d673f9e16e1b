"""The sets of reads that are analysed as one: each sample, and the controls that serve it."""

from dataclasses import dataclass

from models.editing.kind import EditingParameters
from models.formats.inputs import Inputs, PreparedBam
from models.request import Request
from models.samples import Sample
from models.stats.conditions import controls_of


@dataclass(frozen=True)
class Pool:
    """`number` names the pool's files in the stages' folders."""

    number: int
    samples: tuple[Sample, ...]
    control: "Pool | None" = None

    @property
    def name(self) -> str:
        return " + ".join(sample.name for sample in self.samples)

    @property
    def is_control(self) -> bool:
        return self.samples[0].role == "control"

    def bams(self, inputs: Inputs) -> list[PreparedBam]:
        return [bam for sample in self.samples for bam in inputs.bams(sample.name)]


def list_pools(request: Request[EditingParameters]) -> list[Pool]:
    """In the order of their numbers, in which a control comes before the samples that it serves."""
    pools: list[Pool] = []
    control_pools: dict[str | None, Pool | None] = {}
    for sample in request.samples_with_role("sample"):
        if sample.batch not in control_pools:
            controls = tuple(controls_of(sample, request.samples))
            control = next(
                (pool for pool in control_pools.values() if pool and pool.samples == controls), None
            )
            if controls and not control:
                pools.append(control := Pool(len(pools), controls))
            control_pools[sample.batch] = control
        pools.append(Pool(len(pools), (sample,), control_pools[sample.batch]))
    return pools
