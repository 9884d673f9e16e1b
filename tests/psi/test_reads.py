"""psi-train and psi-quantify from alignments and signal."""

import gzip
import io
from collections import defaultdict

import numpy as np
import polars as pl
import pysam
import pytest

from benchmarks.psi_data import ECOLI_CONTIG
from models.errors import InputError
from models.psi import observe
from models.simulate.psi import SITES, molecules, simulate_standards, simulate_world
from models.simulate.signal import Molecule, Transcript, simulate_run
from tests.in_process import analyse
from tests.psi.drawn import drawn

WORLD = simulate_world()
POSITIONS = [WORLD.genome_position(site) for site in SITES]
OCCUPANCIES = dict(zip(SITES, (0.3, 0.7), strict=True))


def inputs_of(simulated, prefix=""):
    return {
        f"{prefix}alignments": simulated.bam,
        f"{prefix}signal": simulated.pod5,
        "reference": simulated.fasta,
    }


def stored(result, name, folder):
    (folder / name).write_bytes(result.files[name])
    return folder / name


@pytest.fixture(scope="module")
def standards(tmp_path_factory):
    modified, unmodified = simulate_standards(tmp_path_factory.mktemp("standards"), WORLD, 120)
    return inputs_of(modified, "modified_") | inputs_of(unmodified, "unmodified_")


@pytest.fixture(scope="module")
def trained(run, standards):
    return run("psi-train", **standards, site=[f"construct:{site + 1}" for site in SITES])


@pytest.fixture(scope="module")
def model(trained):
    return trained.folder / "model.safetensors"


@pytest.fixture(scope="module")
def native(tmp_path_factory):
    """150 whole reads of the spliced minus-strand gene, and 10 that end just 5' of the first site."""
    reads = molecules(np.random.default_rng(2), WORLD.gene, 150, OCCUPANCIES)
    short = [Molecule(WORLD.gene, first=SITES[0] - 3)] * 10
    return simulate_run(tmp_path_factory.mktemp("native"), "native", WORLD.genome, reads + short)


@pytest.fixture(scope="module")
def measured(run, model, native):
    return run("psi-quantify", model=model, **inputs_of(native), organism=9606)


def test_a_construct_model_finds_its_sites_in_a_spliced_minus_strand_gene(measured):
    rows = measured.table("occupancy")
    assert rows.select("chrom", "position", "strand", "reads").rows() == [
        ("chr1", POSITIONS[0], "-", 150),
        ("chr1", POSITIONS[1], "-", 160),
    ]
    assert rows["occupancy"].to_list() == pytest.approx([0.3, 0.7 * 150 / 160], abs=0.06)
    assert measured.summary["reads_at_sites"] == {"native": {"used": 310, "ends_near_site": 10}}


def test_each_site_has_its_figures(trained, measured):
    assert len(drawn(trained)) == 6
    assert drawn(measured) == ["ψ occupancy", "Reads at construct:121", "Reads at construct:201"]


def test_the_titration_stands_beside_the_u_to_c_baseline(trained):
    full = trained.table("titration").filter(fraction=1)
    assert full["mixture"].min() > 0.95
    assert full["u_to_c"].to_list() == pytest.approx([0.5, 0.5], abs=0.12)


def test_the_bam_carries_each_reads_probability_even_where_it_shows_c(measured):
    expected = {
        (row[0], row[1]): row[2]
        for row in measured.table("reads")["read_id", "position", "probability"].rows()
    }
    bases = defaultdict(int)
    for record in pysam.AlignmentFile(measured.folder / "reads.bam").fetch("chr1"):
        positions = record.get_reference_positions(full_length=True)
        for (base, _, code), calls in record.modified_bases.items():
            for query, value in calls:
                assert code == 17802
                assert value == min(int(256 * expected[record.query_name, positions[query] + 1]), 255)
                bases[base] += 1
    assert bases["C"] > 50 and sum(bases.values()) > 0.9 * len(expected)


def test_the_bed_files_agree_with_the_table(measured):
    row = measured.table("occupancy").sort("position").row(0, named=True)
    lines = (measured.folder / "sites.bedrmod").read_text().splitlines()
    header = dict(line[1:].split("=") for line in lines[:12])
    assert (header["fileformat"], header["organism"], header["modification_names"]) == (
        "bedRModv2",
        "9606",
        "17802:Y:U",
    )
    place = ["chr1", str(row["position"] - 1), str(row["position"])]
    shared = [*place, "17802", "160", "-", *place[1:]]
    assert lines[13].split("\t")[:11] == [*shared, "0,0,0", "160", f"{100 * row['occupancy']:.2f}"]
    called = (measured.table("reads").filter(position=row["position"])["probability"] > 0.5).sum()
    assert (measured.folder / "sites.bedmethyl").read_text().splitlines()[0].split("\t") == [
        *shared, "255,0,0", "160", f"{100 * called / 160:.2f}", str(called), str(160 - called), *"00000"
    ]  # fmt: skip


def test_shards_and_samples_change_no_result(measured, model, native, tmp_path, monkeypatch):
    monkeypatch.setattr(observe, "_WORK_PER_SHARD", 8)
    ivt = simulate_run(tmp_path, "ivt", WORLD.genome, molecules(np.random.default_rng(3), WORLD.gene, 40, {}))
    rows = [
        f"{name},{name},{role},{run.bam},{run.pod5}"
        for name, role, run in (("a", "sample", native), ("b", "sample", ivt), ("c", "control", ivt))
    ]
    (tmp_path / "sheet.csv").write_text("\n".join(["sample,condition,role,alignments,signal", *rows]))
    places = [f"1:{position}" for position in POSITIONS]
    result = analyse(
        "psi-quantify", model=model, samples=tmp_path / "sheet.csv", reference=native.fasta, site=places
    )
    found = result.table("occupancy").filter(sample="a")
    assert found["apparent_occupancy"].to_list() == pytest.approx(
        measured.table("occupancy")["occupancy"].to_list()
    )
    assert found["control_reads"].to_list() == [40, 40] and found["control_occupancy"].max() < 0.06
    assert result.table("differences")["fdr"].max() < 0.01
    stored(result, "reads.bam.csi", tmp_path)
    groups = [
        record.get_tag("RG") for record in pysam.AlignmentFile(stored(result, "reads.bam", tmp_path)).fetch()
    ]
    assert (groups.count("a"), groups.count("b")) == (160, 40)


def test_pooled_constructs_and_genome_positions_come_from_the_sheet(native, tmp_path):
    rng, rna = np.random.default_rng(4), WORLD.construct.sequence
    contigs = {"with_psi": rna, "with_u": "GGACT" + rna}
    reads = molecules(rng, Transcript("with_psi", rna), 40, {SITES[1]: 1})
    reads += molecules(rng, Transcript("with_u", contigs["with_u"]), 40, {})
    pool = simulate_run(tmp_path, "pool", contigs, reads)
    (tmp_path / "sites.csv").write_text(
        "Site;Construct;Construct position;Unmodified construct;Unmodified position;Chrom;Position\n"
        f"second;with_psi;{SITES[1] + 1};with_u;{SITES[1] + 6};chr1;{POSITIONS[1]}\n"
    )
    options = inputs_of(pool, "modified_") | inputs_of(pool, "unmodified_")
    model = stored(
        analyse("psi-train", **options, sites=tmp_path / "sites.csv"), "model.safetensors", tmp_path
    )
    row = analyse("psi-quantify", model=model, **inputs_of(native)).table("occupancy").row(0, named=True)
    assert (row["site"], row["position"]) == ("second", POSITIONS[1])
    assert row["low"] < 0.66 < row["high"]
    with pytest.raises(InputError, match="the same reads"):
        analyse("psi-train", **options, site=f"with_psi:{SITES[1] + 1}")


def test_data_that_the_model_does_not_hold_for_is_refused(refusal, model, native, standards, tmp_path):
    other_u = WORLD.genome["chr1"].index("A", 550) + 1
    assert "context" in refusal("psi-quantify", model=model, **inputs_of(native), site=f"chr1:{other_u}")
    newer = simulate_run(tmp_path, "newer", WORLD.genome, [Molecule(WORLD.gene)] * 3, chemistry="RNA004")
    stranger = simulate_world(seed=1)
    elsewhere = simulate_run(tmp_path, "elsewhere", stranger.genome, [Molecule(stranger.gene)] * 3)
    upstream = simulate_run(tmp_path, "upstream", WORLD.genome, [Molecule(WORLD.gene, first=230)] * 3)
    for options, message in (
        (inputs_of(newer), "chemistry RNA004, but the model has RNA002"),
        (inputs_of(elsewhere), "context of none of the model's sites"),
        (inputs_of(upstream), "No read is usable"),
        (inputs_of(native) | {"signal": standards["modified_signal"]}, "matches none"),
        (inputs_of(native) | {"site": "chr2:5"}, "no contig 'chr2'"),
        (inputs_of(native) | {"site": "chr1"}, "not CONTIG:POSITION"),
        (inputs_of(native) | {"min_mapping_quality": 61}, "320 low_mapping_quality"),
        ({"alignments": native.bam, "reference": native.fasta}, "alignments with signal"),
    ):
        with pytest.raises(InputError, match=message):
            analyse("psi-quantify", model=model, **options)


def test_real_pod5_and_bam_tell_psi_from_u(data, tmp_path):
    folder = data / "signal/ecoli23s"
    files = {
        name: {"alignments": folder / f"{name}.bam", "signal": folder / f"{name}.pod5"}
        for name in ("wt", "ivt")
    }
    roles = {
        f"{role}_{kind}": path
        for role, name in (("modified", "wt"), ("unmodified", "ivt"))
        for kind, path in files[name].items()
    }
    result = analyse("psi-train", **roles, reference=folder / "ref.fa", site=f"{ECOLI_CONTIG}:2580")
    assert result.table("validation")["accuracy"].item() > 0.94
    assert result.summary["basecaller"].startswith("rna002")
    model = stored(result, "model.safetensors", tmp_path)
    from_reads = analyse("psi-quantify", model=model, **files["wt"], reference=folder / "ref.fa")
    from_table = analyse(
        "psi-quantify", model=model, features=stored(result, "modified_features.parquet", tmp_path)
    )
    assert from_reads.table("occupancy")["occupancy"].item() > 0.95
    assert from_table.table("reads")["probability"].equals(from_reads.table("reads")["probability"])
    assert b"NR_103073_1\t2579\t2580" in from_reads.files["sites.bedrmod"]


@pytest.mark.parametrize(("feature_set", "count"), [("paper35", 35), ("paper60", 60)])
def test_the_papers_features_follow_from_an_eventalign_table(data, feature_set, count):
    folder, options = data / "psi/ecoli", {}
    for role, name in (("modified", "wt"), ("unmodified", "ivt")):
        options[f"{role}_alignments"] = folder / f"{name}.bam"
        options[f"{role}_signal"] = [folder / f"{name}.eventalign.tsv.gz", folder / f"{name}.summary.tsv"]
    result = analyse(
        "psi-train",
        **options,
        reference=folder / "23s.fa",
        site=f"{ECOLI_CONTIG}:2580",
        feature_set=feature_set,
        classifier="lr",
    )
    features = pl.read_parquet(io.BytesIO(result.files["unmodified_features.parquet"])).drop("site")
    assert features.width == 1 + count
    row = features.drop_nans().row(0, named=True)
    index = pl.read_csv(folder / "ivt.summary.tsv", separator="\t").filter(read_name=row["read_id"])[
        "read_index"
    ]
    events = pl.read_csv(gzip.decompress((folder / "ivt.eventalign.tsv.gz").read_bytes()), separator="\t")
    # The paper's frame -2 starts with ψ, so it is centred two bases 3' of the site.
    frame = events.filter(read_index=index.item(), position=2580 - 3 + 2)
    samples = np.array(",".join(frame["samples"]).split(","), float)
    expected = [
        samples.mean(),
        samples.std(ddof=1),
        frame["event_length"].sum(),
        abs(np.fft.fft(samples)[1].real) / len(samples),
    ]
    assert [row[f"{name}_p2"] for name in ("mean", "sd", "dwell", "fc2")] == pytest.approx(expected, abs=0.01)
    assert features["call_c0"].median() == 4
