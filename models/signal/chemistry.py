"""Tell RNA002 from RNA004, and either from DNA. Cheap to import."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from models.errors import InputError
from models.formats.detect import InputFile
from models.formats.raw import RunFacts, inspecting

if TYPE_CHECKING:
    import pysam

ChemistryName = Literal["RNA002", "RNA004"]


@dataclass(frozen=True)
class Chemistry:
    """Level tables have this mean and SD over all k-mers, so that levels compare with nanopolish's and f5c's.

    `move_lag_bases` is how far 3' of a base lies the centre of the 5-mer in the pore when Dorado calls it.
    """

    name: ChemistryName
    sample_rate_hz: int
    bases_per_s: int
    level_mean_pa: float
    level_sd_pa: float
    move_lag_bases: float
    level_pa_per_raw_pa: float


CHEMISTRIES: Mapping[str, Chemistry] = {
    "RNA002": Chemistry("RNA002", 3012, 70, 94.5, 15.9, 1.5, 1.02),
    "RNA004": Chemistry("RNA004", 4000, 130, 83.8, 12.7, 1.25, 0.8),
}
_SLOW_SAMPLING_HZ = (2900, 3500)


def chemistry_of_run(facts: RunFacts, file_name: str) -> ChemistryName | None:
    """None if the file does not say. No one field can be trusted: early RNA004 runs claim RNA002 and DNA."""
    if facts.kit.startswith(("sqk-rna004", "sqk-drb004")) or facts.flow_cell.endswith("004ra"):
        return "RNA004"
    is_slow = _SLOW_SAMPLING_HZ[0] <= facts.sample_rate_hz < _SLOW_SAMPLING_HZ[1]
    if "rna" in facts.kit or facts.experiment_type == "rna":
        return "RNA002" if is_slow else "RNA004"
    if facts.kit.startswith("sqk") or "dna" in facts.experiment_type:
        said = ", ".join(filter(None, (facts.kit, facts.experiment_type, f"{facts.sample_rate_hz:g} Hz")))
        raise InputError(
            f"{file_name} holds DNA or cDNA signal ({said}), and epipore reads only direct RNA; give the RNA "
            "run's files, or set 'chemistry' if the run is mislabelled."
        )
    return "RNA002" if is_slow else None


def choose_chemistry(
    setting: str, runs: Iterable[tuple[str, RunFacts]], basecaller: str | None, sample: str
) -> Chemistry:
    """`runs` pairs each file's name with what it says."""
    if setting != "auto":
        return CHEMISTRIES[setting]
    witnesses: dict[str, str] = {}
    for file_name, facts in runs:
        if said := chemistry_of_run(facts, file_name):
            witnesses.setdefault(said, file_name)
    model = (basecaller or "").lower()
    if model.startswith("dna_"):
        raise InputError(
            f"The reads of {sample} were called as DNA or cDNA ({basecaller}), and epipore reads only direct "
            "RNA; basecall them with an RNA model."
        )
    for name, prefixes in (("RNA002", ("rna002", "rna_r9")), ("RNA004", ("rna004", "rna_rp4"))):
        if model.startswith(prefixes):
            witnesses.setdefault(name, f"the basecall model {basecaller}")
    if len(witnesses) > 1:
        raise InputError(
            f"Sample {sample} mixes chemistries: {witnesses['RNA002']} is RNA002 and "
            f"{witnesses['RNA004']} is RNA004; give one run's signal with its own reads, or set 'chemistry'."
        )
    if not witnesses:
        raise InputError(f"The files of {sample} do not name their kit; set 'chemistry' to RNA002 or RNA004.")
    return CHEMISTRIES[next(iter(witnesses))]


def basecaller_of(header: "pysam.AlignmentHeader") -> str | None:
    """The basecall model, as Dorado and MinKNOW note it."""
    found = re.search(r"^@RG\t.*?(?:DS:| )basecall_model=(\S+)", str(header), re.MULTILINE)
    return found[1] if found else None


def dorado_command(file: InputFile) -> str:
    """How to basecall a POD5, FAST5 or BLOW5 file."""
    with inspecting(file) as container:
        names = {chemistry_of_run(facts, file.name) for facts in container.run_facts()}
    convert = {
        "fast5": "pod5 convert fast5 FAST5_FILES -o reads.pod5 && ",
        "blow5": "blue-crab s2p BLOW5_FILE -o reads.pod5 && ",
    }.get(file.format, "")
    reads = "reads.pod5" if convert else "POD5_FOLDER"
    command = f"{convert}dorado basecaller hac {reads} --emit-moves > calls.bam"
    return f"{command}  # RNA002 needs Dorado 0.9.6 or older" if "RNA002" in names else command
