"""The stage that places each site in the reference, and refuses a sequence context that differs."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from models.errors import InputError
from models.formats.contigs import match_contigs
from models.formats.inputs import Inputs, Region, open_inputs
from models.job import Job
from models.psi.check import from_tables
from models.psi.kind import QuantifyParameters, TrainParameters
from models.psi.loci import Locus, context_slice, save_loci
from models.psi.metadata import FLANK_BASES, Place, PsiMetadata, read_psi_metadata
from models.psi.places import parse_place, wanted_sites
from models.psi.runs import check_runs_fit_model, common_run
from models.psi.search import Candidate, find_candidates
from models.psi.window import cigar_of, reference_bases, window_at
from models.samples import Sample

_READS_LOOKED_AT = 50
_MAX_CANDIDATES = 2_000
# No stretch this long recurs in a genome by chance.
_SURE_MATCH_BASES = 25


@dataclass(frozen=True)
class _Spot:
    """The sequences around a position as reads splice them, commonest first, and last the unspliced one."""

    chrom: str
    position: int
    reverse: bool
    sequences: list[str]

    @property
    def has_reads(self) -> bool:
        return len(self.sequences) > 1

    def agreement(self, sequence: str, context: slice) -> int:
        """The length of the shared stretch around the site, or 0 if the context differs."""
        return max(
            (
                _shared(own[FLANK_BASES:], sequence[FLANK_BASES:])
                + _shared(own[:FLANK_BASES][::-1], sequence[:FLANK_BASES][::-1])
                for own in self.sequences
                if own[context] == sequence[context]
            ),
            default=0,
        )

    def locus(self, site: int, sequence: str) -> Locus:
        return Locus(site, self.chrom, self.position, self.reverse, sequence)


def _shared(one: str, other: str) -> int:
    return next((at for at in range(len(one)) if one[at] != other[at]), len(one))


def locate_in_standards(job: Job[TrainParameters]) -> None:
    if from_tables(job):
        return
    inputs, context = open_inputs(job), context_slice(job.params.feature_set)
    common_run(job, inputs)
    loci: dict[str, list[Locus]] = {"modified": [], "unmodified": []}
    for number, site in enumerate(wanted_sites(job)):
        modified = _given_spot(inputs, job.samples_with_role("modified"), site.modified)
        unmodified = _given_spot(inputs, job.samples_with_role("unmodified"), site.unmodified)
        sequence = modified.sequences[0]
        if not unmodified.agreement(sequence, context):
            raise InputError(
                f"The standards of site {site.name} differ in sequence ({_rna(sequence[context])} and "
                f"{_rna(unmodified.sequences[0][context])}); correct the positions."
            )
        loci["modified"].append(modified.locus(number, sequence))
        loci["unmodified"].append(unmodified.locus(number, sequence))
    save_loci(job, loci)


def locate_in_samples(job: Job[QuantifyParameters]) -> None:
    if from_tables(job):
        return
    inputs, metadata = open_inputs(job), read_psi_metadata(job.file("model"))
    warnings = check_runs_fit_model(job, inputs, metadata)
    if job.params.site:
        places = map(parse_place, job.params.site)
        loci = [_at_given_place(inputs, job.samples, metadata, place) for place in places]
    else:
        loci = _from_model(inputs, job.samples, metadata)
    if not loci:
        raise InputError(
            f"{inputs.reference.name} holds the sequence context of none of the model's sites; give the "
            "reference of the RNA that the standards copy, or the position as site."
        )
    loci = list(dict.fromkeys(loci))
    save_loci(job, {"sample": loci, "control": loci})
    found = {locus.site for locus in loci}
    absent = [site.name for number, site in enumerate(metadata.sites) if number not in found]
    job.write_summary({"sites_not_measured": absent[:1000], "warnings": warnings})


def _at_given_place(
    inputs: Inputs, samples: Sequence[Sample], metadata: PsiMetadata, place: Place, only: int | None = None
) -> Locus:
    spot, context = _given_spot(inputs, samples, place), context_slice(metadata.feature_set)
    sequences = {n: str(site.sequence) for n, site in enumerate(metadata.sites) if only in (None, n)}
    best = max(
        sequences,
        key=lambda n: (spot.agreement(sequences[n], context), str(metadata.sites[n].genome) == str(place)),
    )
    if not spot.agreement(sequences[best], context):
        known = f"the model's {_rna(sequences[best][context])}" if len(sequences) == 1 else "every site's"
        raise InputError(
            f"The sequence context at {place} is {_rna(spot.sequences[0][context])}, which differs from "
            f"{known}; check the position and the assembly, as a model holds for its own context only."
        )
    return spot.locus(best, sequences[best])


def _from_model(inputs: Inputs, samples: Sequence[Sample], metadata: PsiMetadata) -> list[Locus]:
    """By the genome position, else by the standard's own position, else by searching."""
    context = context_slice(metadata.feature_set)
    loci, sought = [], {}
    for number, site in enumerate(metadata.sites):
        sequence = str(site.sequence)
        if site.genome and _contig(inputs, site.genome):
            loci.append(_at_given_place(inputs, samples, metadata, site.genome, only=number))
            continue
        if site.standard and (chrom := _contig(inputs, site.standard)):
            spot = _spot(inputs, samples, (chrom, site.standard.position - 1, site.standard.strand == "-"))
            if spot.has_reads and spot.agreement(sequence, context):
                loci.append(spot.locus(number, sequence))
                continue
        sought[number] = sequence
    found = find_candidates(inputs.reference, sought, _MAX_CANDIDATES) if sought else {}
    for number, candidates in found.items():
        if len(candidates) > _MAX_CANDIDATES:
            raise InputError(
                f"The context of site {metadata.sites[number].name} is a repeat in {inputs.reference.name}; "
                "give its position as site."
            )
        spots = [_spot(inputs, samples, candidate) for candidate in candidates]
        loci += [spot.locus(number, sought[number]) for spot in _best_spots(spots, sought[number], context)]
    return sorted(loci, key=lambda locus: locus.site)


def _best_spots(spots: Sequence[_Spot], sequence: str, context: slice) -> list[_Spot]:
    """Every sure match counts, as isoforms and gene copies do. Those without reads only stand in for none."""
    agreements = [spot.agreement(sequence, context) for spot in spots]
    least = max(min(max(agreements, default=0), _SURE_MATCH_BASES), 1)
    best = [spot for spot, agreement in zip(spots, agreements, strict=True) if agreement >= least]
    return [spot for spot in best if spot.has_reads] or best[:1]


def _contig(inputs: Inputs, place: Place) -> str | None:
    if place.chrom in inputs.reference.index_of:
        return place.chrom
    (index,) = match_contigs([place.chrom], inputs.reference.names)
    return inputs.reference.names[index] if index >= 0 else None


def _given_spot(inputs: Inputs, samples: Sequence[Sample], place: Place) -> _Spot:
    """The reference base tells the strand."""
    reference, chrom = inputs.reference, _contig(inputs, place)
    if chrom is None:
        raise InputError(f"{reference.name} has no contig '{place.chrom}'; correct the site {place}.")
    if place.position > reference.length(chrom):
        raise InputError(
            f"The site {place} lies beyond the end of its contig in {reference.name}; correct it."
        )
    base = reference.sequence(chrom, place.position - 1, place.position).decode()
    if base not in {"+": "T", "-": "A", None: "TA"}[place.strand]:
        raise InputError(
            f"{reference.name} has {base} at {place}, so the sequence context there has no U on the RNA's "
            "strand; give the site's 1-based position."
        )
    return _spot(inputs, samples, (chrom, place.position - 1, base == "A"))


def _spot(inputs: Inputs, samples: Sequence[Sample], candidate: Candidate) -> _Spot:
    chrom, position, reverse = candidate
    paths: Counter[bytes] = Counter()
    for sample in samples:
        records = (record for _, record in inputs.fetch(sample.name, [Region(chrom, position, position + 1)]))
        for record in islice((each for each in records if each.is_reverse == reverse), _READS_LOOKED_AT):
            if window := window_at(record, cigar_of(record), position, FLANK_BASES):
                paths[window.positions.tobytes()] += 1
    unspliced = position + np.arange(-FLANK_BASES, FLANK_BASES + 1) * (-1 if reverse else 1)
    ways = [*(np.frombuffer(path, np.int64) for path, _ in paths.most_common(10)), unspliced]
    return _Spot(*candidate, [reference_bases(inputs.reference, chrom, way, reverse) for way in ways])


def _rna(sequence: str) -> str:
    return sequence.replace("T", "U")
