import io
import zipfile
from array import array
from collections import Counter
from dataclasses import replace

import numpy as np
import polars as pl
import pysam
import pytest

from models.errors import InputError
from models.formats.modification_declarations import MODIFICATIONS, PSI
from models.simulate.modifications import M6A, Site, simulate_calls
from models.simulate.reads import random_sequence, write_fasta
from tests.in_process import analyse
from tests.psi.drawn import drawn

GENE = random_sequence(np.random.default_rng(0), 200)
U_SITE, OTHER_U, A_SITE = GENE.index("T", 50), GENE.index("T", 100), GENE.index("A", 150)


@pytest.fixture(scope="module")
def fasta(tmp_path_factory):
    return write_fasta(tmp_path_factory.mktemp("gene") / "gene.fa", {"gene": GENE})


def row_at(result, position):
    return result.table("occupancy").filter(position=position + 1).row(0, named=True)


def rewritten(source, path, change):
    with pysam.AlignmentFile(source) as reads, pysam.AlignmentFile(path, "wb", reads) as bam:
        for record in reads:
            change(record)
            bam.write(record)
    return path


def pysam_calls(path):
    """Calls above one half, by site and modification."""
    names, counts = {each.code: each.name for each in MODIFICATIONS}, Counter()
    for record in pysam.AlignmentFile(path):
        if not record.flag & 0xF04:
            positions = record.get_reference_positions(full_length=True)
            for (_, _, code), calls in record.modified_bases.items():
                for query, value in calls:
                    if value >= 128 and positions[query] is not None:
                        place = record.reference_name, positions[query] + 1, "-" if record.is_reverse else "+"
                        counts[(*place, names[str(code)])] += 1
    return counts


def test_real_dorado_calls_are_counted_as_htslib_reads_them(run, data):
    folder = data / "signal/rna004_trna"
    result = run("modifications", alignments=folder / "dorado.bam", reference=folder / "ref.fa")
    rows, expected = result.table("occupancy"), pysam_calls(folder / "dorado.bam")
    assert rows["modified_reads"].to_list() == [
        expected[key] for key in rows["chrom", "position", "strand", "modification"].rows()
    ]
    assert rows["modified_reads"].sum() > 200
    bedmethyl = pl.read_csv(
        result.folder / "sites.bedmethyl", separator="\t", has_header=False, infer_schema_length=None
    )
    assert bedmethyl.width == 18 and bedmethyl["column_12"].sum() == rows["modified_reads"].sum()
    listed = [line for line in (result.folder / "sites.bedrmod").read_text().splitlines() if line[0] != "#"]
    assert len(listed) == rows["called"].sum() > 0
    assert len(drawn(result)) == 2


@pytest.mark.parametrize("reverse", [False, True])
def test_reads_miscalled_as_c_stay_in_the_count(fasta, tmp_path, reverse):
    psi, m6a = (A_SITE, U_SITE) if reverse else (U_SITE, A_SITE)
    bam = simulate_calls(
        tmp_path / "a.bam", GENE, [Site(psi, PSI, 0.5, 0.7), Site(m6a, M6A, 0.2)], 500, reverse
    )
    result = analyse("modifications", alignments=bam, reference=fasta)
    row = row_at(result, psi)
    assert row["modified_reads"] / (row["reads"] - row["miscalled_reads"]) < 0.3
    assert (row["occupancy"], row_at(result, m6a)["occupancy"]) == pytest.approx((0.5, 0.2), abs=0.025)
    rows, expected = result.table("occupancy"), pysam_calls(bam)
    assert set(rows.filter("called")["position"]) == {psi + 1, m6a + 1}
    assert rows["modified_reads"].to_list() == [
        expected[key] for key in rows["chrom", "position", "strand", "modification"].rows()
    ]


@pytest.mark.parametrize("timidity", [1, 2.5])
def test_overlapping_calls_give_the_true_fraction_even_when_timid(fasta, tmp_path, timidity):
    sites = [Site(at, M6A, 0.15) for at in [at for at, base in enumerate(GENE) if base == "A"][::8]]
    bam = simulate_calls(tmp_path / "a.bam", GENE, sites, 600, separation=2.5, timidity=timidity)
    control = simulate_calls(tmp_path / "b.bam", GENE, [], 600, separation=2.5, timidity=timidity, seed=1)
    result = analyse("modifications", alignments=bam, control=control, reference=fasta)
    assert result.summary["odds_power"]["a m6A"] == pytest.approx(timidity, rel=0.1)
    rows = result.table("occupancy").filter(pl.col("position").is_in([site.position + 1 for site in sites]))
    assert rows["modified_reads"].sum() / rows["reads"].sum() > 0.2
    assert rows["occupancy"].mean() == pytest.approx(0.15, abs=0.025)


def test_a_variant_is_not_called_and_a_control_removes_its_background(fasta, tmp_path):
    variant, background = Site(OTHER_U, PSI, 0.6, miscalled=1), Site(U_SITE, PSI, 0.2, 0.5)
    sample = simulate_calls(
        tmp_path / "a.bam", GENE, [variant, replace(background, occupancy=0.2 + 0.8 * 0.4)], 600
    )
    control = simulate_calls(tmp_path / "b.bam", GENE, [variant, background], 600, seed=1)
    alone = row_at(analyse("modifications", alignments=sample, reference=fasta), OTHER_U)
    assert (alone["filter"], alone["called"]) == ("miscalls_only", False) and alone["low"] < 0.02
    result = analyse("modifications", alignments=sample, control=control, reference=fasta)
    assert (row_at(result, OTHER_U)["filter"], row_at(result, OTHER_U)["occupancy"]) == (
        "control_is_modified",
        None,
    )
    row = row_at(result, U_SITE)
    assert (row["occupancy"], row["control_occupancy"]) == pytest.approx((0.4, 0.2), abs=0.03)


def test_conditions_are_compared_and_each_sample_gets_its_files(fasta, tmp_path):
    lines = ["sample,condition,alignments"]
    for seed, (name, share) in enumerate({"wt/1": 0.7, "wt/2": 0.65, "ko/1": 0.05, "ko/2": 0.1}.items()):
        bam = simulate_calls(tmp_path / f"{seed}.bam", GENE, [Site(U_SITE, PSI, share, 0.4)], 80, seed=seed)
        lines.append(f"{name},{name[:2]},{bam}")
    (tmp_path / "sheet.csv").write_text("\n".join(lines))
    result = analyse("modifications", samples=tmp_path / "sheet.csv", reference=fasta)
    row = result.table("differences").filter(position=U_SITE + 1).row(0, named=True)
    assert row["low"] < -0.6 < row["high"] < -0.2
    archive = zipfile.ZipFile(io.BytesIO(result.files["sites.zip"]))
    assert len(archive.namelist()) == 8
    assert f"gene\t{U_SITE}\t{U_SITE + 1}\t17802".encode() in archive.read("1-wt_1.bedrmod")


def handwritten(path, cases):
    """Six reads of the gene's first 40 bases for each of (MM, ML, further tags)."""
    lines = [f"@SQ\tSN:gene\tLN:{len(GENE)}"]
    for number, (mm, ml, further) in enumerate(cases * 6):
        tags = [f"MM:Z:{mm}", *([f"ML:B:C,{ml}"] if ml else []), *further]
        lines.append(
            "\t".join([str(number), "0", "gene", "1", "60", "40M", "*", "0", "0", GENE[:40], "*", *tags])
        )
    path.write_text("\n".join(lines) + "\n")
    return path


def test_every_form_of_the_tags_is_read_and_faulty_reads_are_counted(fasta, tmp_path):
    sound = [
        (
            "C+hm?,1,0;N+n,3;A+17596?,0;A+a?,0;U+17802?,1;",
            "9,250,250,3,77,255,0,255",
            ["XB:B:s,1,2", "MN:i:40"],
        ),
        ("G-a?,0;C+27551?,1;", "255,255", []),
    ]
    faulty = [("T+17802?,99;", "255", []), ("T+17802?,0,0;", "255", []), ("T+17802?,0;", "255", ["MN:i:41"])]
    sam = handwritten(tmp_path / "a.sam", sound * 2 + faulty)
    result = analyse("modifications", alignments=sam, reference=fasta)

    def nth(base, number):
        return [at + 1 for at, letter in enumerate(GENE) if letter == base][number]

    assert set(result.table("occupancy")["position", "modification", "reads", "modified_reads"].rows()) == {
        (nth("C", 1), "m5C", 24, 24),
        (nth("C", 2), "m5C", 12, 0),
        (nth("A", 0), "inosine", 12, 12),
        (nth("A", 0), "m6A", 12, 0),
        (nth("T", 1), "psi", 12, 12),
    }
    tally = result.summary["reads"]["a"]
    assert (tally["with_calls"], tally["malformed_tags"], tally["tags_of_another_sequence"]) == (24, 12, 6)
    assert result.summary["warnings"]


def test_garbled_tags_never_crash(fasta, tmp_path):
    rng, alphabet = np.random.default_rng(0), list("ATN+-a1780,;?.")
    garbled = [
        ("".join(rng.choice(alphabet, rng.integers(1, 14))), "1,2"[: rng.choice([0, 1, 3])], [])
        for _ in range(300)
    ]
    sam = handwritten(tmp_path / "a.sam", garbled + [("T+17802?,0;", "255", [])] * 301)
    tally = analyse("modifications", alignments=sam, reference=fasta).summary["reads"]["a"]
    assert tally["with_calls"] + tally["malformed_tags"] == 6 * 601 and tally["malformed_tags"] > 1700


def test_reads_without_usable_calls_are_refused(refusal, fasta, tmp_path):
    bam = simulate_calls(tmp_path / "a.bam", GENE, [], 10)
    bare = rewritten(bam, tmp_path / "bare.bam", lambda record: record.set_tags([]))
    assert "no MM and ML tags" in refusal("modifications", alignments=bare, reference=fasta)
    cut = rewritten(bam, tmp_path / "cut.bam", lambda record: record.set_tag("ML", array("B", [1] * 999)))
    for options, message in (
        ({"alignments": cut}, "do not fit their sequence"),
        ({"alignments": bam, "control": bare}, "bare has no MM"),
        ({"alignments": bam, "min_depth": 11}, "No site has 11 reads"),
    ):
        with pytest.raises(InputError, match=message):
            analyse("modifications", reference=fasta, **options)


@pytest.mark.parametrize(("kind", "table"), [("modifications", "occupancy"), ("psi-detect", "sites")])
def test_several_controls_count_as_one_that_holds_their_reads(kind, table, tmp_path):
    sequence = random_sequence(np.random.default_rng(0), 200)
    for seed, name in enumerate(["a", "b", "c", "d", "e"]):
        sites = [Site(sequence.index("T", 100), PSI, 0.5, miscalled=0.5)] * (name < "c")
        simulate_calls(tmp_path / f"{name}.bam", sequence, sites, 30, seed=seed)
    reference, tables = write_fasta(tmp_path / "gene.fa", {"gene": sequence}), []
    for second_control in "cd":
        (tmp_path / "sheet.csv").write_text(
            "sample,role,batch,alignments\na,sample,1,a.bam\nb,sample,2,b.bam\nc,control,1,c.bam\n"
            f"{second_control},control,1,d.bam\ne,control,3,e.bam\n"
        )
        tables.append(analyse(kind, samples=tmp_path / "sheet.csv", reference=reference).table(table))
    assert tables[0].equals(tables[1])
    depth = "control_reads" if kind == "modifications" else "control_depth"
    assert dict(tables[0].group_by("sample").agg(pl.max(depth)).rows()) == {"a": 60, "b": 90}
