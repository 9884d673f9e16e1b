"""The designs of studies: one per paper, and one that runs any kind once per sample."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from models.analysis import Parameters
from models.catalog import DECLARATIONS, load_kind
from models.errors import InputError
from models.formats.detect import InputFile
from models.request import Request
from models.samples import Sample
from models.stats.conditions import controls_of
from models.studies.draft import Draft, Part


def _read_sheet(draft: Draft, *kinds: str) -> list[Sample]:
    return draft.read_samples([role for kind in kinds for role in load_kind(kind).roles])


def _with_role(samples: Sequence[Sample], *roles: str) -> list[Sample]:
    return [sample for sample in samples if sample.role in roles]


def _each_sample(
    draft: Draft, kind: str, samples: Sequence[Sample], **inputs: Sequence[InputFile]
) -> dict[str, Part]:
    """Each sample with its controls."""
    parts = {
        sample.name: draft.add(
            f"{kind}:{sample.name}", kind, [sample, *controls_of(sample, samples)], **inputs
        )
        for sample in _with_role(samples, "sample")
    }
    if not parts:
        raise InputError("The sheet has no row whose role is sample; add one.")
    return parts


def _compare(draft: Draft, samples: Sequence[Sample], parts: Mapping[str, Part], table: str) -> None:
    compared = [
        replace(sample, files={"sites": parts[sample.name].output(table)})
        for sample in _with_role(samples, "sample")
    ]
    if len({sample.condition for sample in compared}) > 1:
        draft.add("compare", "compare", compared)


def _model(
    draft: Draft, kind: str, standards: Sequence[Sample], **inputs: Sequence[InputFile]
) -> Sequence[InputFile]:
    if bool(standards) == bool(draft.take("model")):
        raise InputError(f"Give either the input 'model', or the rows that {kind} learns one from.")
    return draft.take("model") or draft.add(kind, kind, standards, **inputs).output(
        "model.safetensors", "model"
    )


def _batch(kind: str, draft: Draft) -> None:
    _each_sample(draft, kind, _read_sheet(draft, kind))


def _editing_differences(draft: Draft) -> None:
    samples = _read_sheet(draft, "editing")
    _compare(draft, samples, _each_sample(draft, "editing", samples), "sites")


def _psi_occupancy(draft: Draft) -> None:
    samples = _read_sheet(draft, "psi-quantify", "psi-train")
    constructs = draft.take("standards_reference") or draft.take("reference")
    model = _model(draft, "psi-train", _with_role(samples, "modified", "unmodified"), reference=constructs)
    _compare(draft, samples, _each_sample(draft, "psi-quantify", samples, model=model), "occupancy")


def _turnover(draft: Draft) -> None:
    samples = _read_sheet(draft, "label", "label-train")
    pulsed = _with_role(samples, "sample")
    model = _model(draft, "label-train", _with_role(samples, "labeled", "unlabeled"))
    labels = _each_sample(draft, "label", samples, model=model)
    tails = _each_sample(draft, "polya", pulsed)
    # One analysis for all samples, so that a novel isoform has one id.
    assignments = draft.add("isoforms", "isoforms", pulsed).output("reads")
    counted: dict[str, Sample] = {}
    for sample in pulsed:
        label, tail = labels[sample.name], tails[sample.name]
        files = {"labels": label.output("reads"), "assignments": assignments, "tails": tail.output("reads")}
        counted[sample.name] = replace(sample, files=files)
        # `label` writes the reads of all the sample's controls to one table.
        for control in controls_of(sample, samples)[:1]:
            counted.setdefault(
                control.name, replace(control, files={"labels": label.output("control_reads")})
            )
    draft.add("kinetics", "kinetics", list(counted.values()))
    if len({sample.condition for sample in pulsed}) > 1:
        draft.add("kinetics-compare", "kinetics-compare", list(counted.values()))


def _aging(draft: Draft) -> None:
    counts = draft.take("counts") or [
        file
        for part in _each_sample(draft, "count", _read_sheet(draft, "count")).values()
        for file in part.output("counts.tsv", "text")
    ]
    draft.add("enrichment", "enrichment", counts=counts)
    cohort = draft.add("cohort", "cohort", counts=counts)
    draft.add("clock-train", "clock-train", cohort=cohort.output("cohort.safetensors", "model"), samples=())


_DESIGNS: dict[str, Callable[[Draft], None]] = {
    "editing-differences": _editing_differences,
    "psi-occupancy": _psi_occupancy,
    "turnover": _turnover,
    "aging": _aging,
}
DESIGN_NAMES = list(_DESIGNS)


def plan_study(
    design: str,
    inputs: Mapping[str, Sequence[InputFile]],
    params: Mapping[str, Mapping[str, Any]],
    find_file: Callable[[str], InputFile],
) -> dict[str, Request[Parameters]]:
    """Each part stands after those whose outputs it reads."""
    per_sample = [
        name for name in DECLARATIONS if any(role.sample == "sample" for role in load_kind(name).roles)
    ]
    designs: dict[str, Callable[[Draft], None]] = {
        **_DESIGNS,
        **{kind: partial(_batch, kind) for kind in per_sample},
    }
    if design not in designs:
        raise InputError(f"There is no design '{design}'; choose from {', '.join(designs)}.")
    draft = Draft(inputs, params, find_file)
    designs[design](draft)
    return draft.finish()
