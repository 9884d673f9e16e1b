"""Each role of each kind is given empty, truncated and wrong files, under a cap on time and memory."""

import multiprocessing
import re
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from itertools import product
from pathlib import Path
from pkgutil import resolve_name

import pytest

from models.analysis import SAMPLE_SHEET
from models.catalog import all_kinds, load_kind
from models.formats.detect import InputFile
from tests.bad_inputs import attempt, limit_memory, read_sheet, spoiled, write_table

ROLES = {f"{kind.name}:{role.name}": (kind, role) for kind in all_kinds() for role in kind.input_roles}
SITES = "chrom\tposition\n" + "".join(f"simulated\t{position}\n" for position in range(100, 200))
FEATURES = {
    f"{side}_features": "read_id\tmean\n" + "".join(f"{side}{n}\t{n % 7 + shift}\n" for n in range(100))
    for side, shift in (("modified", 5), ("unmodified", 0))
}
# Valid content for roles that no example fills. Any other such role gets some example's file of its format.
CONTENTS = {
    "exclude": "##fileformat=VCFv4.2\n#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\n"
    + "simulated\t100\t.\tC\tT\t.\t.\t.\n" * 20,
    "motif": SITES,
    "truth": SITES,
    "levels": "".join(f"{''.join(kmer)}\t{n / 500}\n" for n, kmer in enumerate(product("ACGT", repeat=5))),
    "sites": "construct\tconstruct_position\nconstruct\t121\n",
    "junctions": "chr1\t100\t200\t1\t1\t1\t9\t0\t30\n" * 20,
    "read_map": "read_id\tisoform_id\n" + "".join(f"read{n}\tisoform1\n" for n in range(20)),
    "modifications": "chrom\tposition\tstrand\tmodification\tcalled\n" + "chr1\t100\t+\tm6A\ttrue\n" * 20,
    "gene_sets": "set\tgene\n" + "".join(f"positive\tgene{n:05}\n" for n in range(20)),
    "pathways": "".join(f"set{n}\tsimulated\tgene00001\tgene00002\n" for n in range(20)),
    "control_features": FEATURES["unmodified_features"],
    **dict.fromkeys(["structure", "translation", "binding"], "gene0\t10\t20\t1.5\n" * 20),
}


@pytest.fixture(scope="module")
def command(tmp_path_factory):
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, initializer=limit_memory) as child:

        def command(kind, options, out):
            return child.submit(attempt, kind, options, out).result()

        yield command


@pytest.fixture(scope="module")
def example(command, tmp_path_factory):
    """A kind's valid inputs and parameters."""

    @cache
    def example(kind):
        made = resolve_name(load_kind(kind).example)(tmp_path_factory.mktemp(kind))
        return {
            role: source if isinstance(source, Path) else result(source.kind) / source.name
            for role, source in made.inputs.items()
        } | dict(made.params)

    @cache
    def result(kind):
        out = tmp_path_factory.mktemp("result")
        assert command(kind, example(kind), out) is None
        return out

    return example


def with_file(options, role, path):
    """Where a sheet holds the samples, the file goes to its last row."""
    if not (role.sample and "samples" in options):
        return options | {role.name: path}
    rows = read_sheet(options["samples"])
    if role.sample == "control":
        rows.append({"sample": "control", "role": "control"})
    rows[-1][role.sheet_column] = path
    return options | {role.name: [], "samples": write_table(path.with_name("changed.tsv"), rows)}


def with_role_in_use(kind, role, example, command, folder):
    """The kind's example, changed so that `role` has a valid file and is read."""

    def written(name, content):
        (folder / name).write_text(content)
        return folder / name

    options = dict(example(kind.name))
    if role.sample and "samples" in options:
        first = read_sheet(options["samples"])[0]
        return options | {role.name: options["samples"].parent / first[role.sheet_column]}
    if role.name in options:
        return options
    if role is SAMPLE_SHEET:
        rows = [
            {"sample": each.sample, "role": each.sample, each.sheet_column: options.pop(each.name)}
            for each in kind.sample_roles
            if each.name in options
        ]
        return options | {"samples": write_table(folder / "samples.tsv", rows)}

    match kind.name, role.name:
        case "editing", "signal" | "control_signal":
            options = example("signal-align") | {"method": "cnn"}
            options |= {"control": options["alignments"], "control_signal": options["signal"]}
        case "editing", "truth_wild_type" | "truth_knock_out":
            options |= dict.fromkeys(["truth_wild_type", "truth_knock_out"], options["alignments"])
        case "psi-train", "modified_features" | "unmodified_features":
            options = {name: written(name, content) for name, content in FEATURES.items()}
        case "psi-train", "sites":
            del options["site"]
        case "psi-quantify", "features" | "control_features":
            tables = {name: written(name, content) for name, content in FEATURES.items()}
            assert command("psi-train", tables, folder) is None
            options = {"model": folder / "model.safetensors", "features": tables["modified_features"]}
        case "isoforms", "read_map":
            options = {}
        case "molecules", "alignments" | "reference" | "modifications":
            options = {name: example("modifications")[name] for name in ("alignments", "reference")}
            options["tails"] = example("molecules")["tails"]
        case "cohort", "reference":
            exon = 'chr1\tx\texon\t1\t300\t.\t+\t.\tgene_id "gene00001"; transcript_id "t1";\n'
            options["annotation"] = written("genes.gtf", exon)
        case "stability", "annotation" | "reference":
            options |= {name: example("isoforms")[name] for name in ("annotation", "reference")}
        case "clock-train", "features" | "samples":
            options = {"features": example("cohort")["counts"], "samples": example("cohort")["samples"]}
        case "clock", "cohort":
            options = {"model": options["model"], **example("clock-train")}
        case _ if role.sample == "control":
            given = {
                each.sheet_column: options[each.name] for each in kind.sample_roles if each.name in options
            }
            controls = [each for each in kind.sample_roles if each.sample == "control"]
            options |= {
                each.name: given[each.sheet_column] for each in controls if each.sheet_column in given
            }
    if role.name in options:
        return options
    if role.name in CONTENTS:
        return options | {role.name: written(role.name, CONTENTS[role.name])}
    files = (
        (name == role.name, path)
        for other in ("molecules", "isoforms", "signal-align")
        for name, path in example(other).items()
        if InputFile.from_path(path).format in role.formats
    )
    return options | {role.name: max(files, key=lambda file: file[0])[1]}


@pytest.mark.parametrize("name", ROLES)
def test_a_bad_file_gets_a_sentence_that_names_it(name, command, example, tmp_path):
    kind, role = ROLES[name]
    options = with_role_in_use(kind, role, example, command, tmp_path)
    valid, wrong = options[role.name], {}
    for fault, content in spoiled(role, valid).items():
        path = valid.with_name(f"{fault}.bad")  # where a sheet's paths start from
        path.write_bytes(content)
        said = command(kind.name, with_file(options, role, path), tmp_path / fault)
        cause = "is empty" if fault == "empty" else "truncated" if fault.startswith("cut") else ""
        if not re.fullmatch(rf"epipore: (?=.*{path.name}).*{cause}.*\.", said or ""):
            wrong[fault] = said
    assert not wrong
