import re
from contextlib import closing
from functools import partial

import numpy as np
import polars as pl
import pysam

from models.formats.detect import InputFile
from models.formats.raw import open_container
from models.formats.reference import build_reference
from models.labeling.paper.features import feature_names, paper_features
from models.signal.aligner import Passage
from models.signal.layout import lay_out
from models.signal.timing import find_timing

U = 3


def test_features_match_the_authors(standin, tmp_path):
    expected = pl.read_csv(standin / "nanoid_features.tsv.gz", separator="\t", null_values="NA")
    table = pl.read_csv(standin / "nanoid_pore_model.tsv", separator="\t")
    levels_pa = table.sort(pl.col("kmer").str.reverse())["mean"].to_numpy()
    reference = build_reference(InputFile.from_path(standin / "ivet.fa"), tmp_path)
    records = {}
    for name in ("ivet_m6a.bam", "ivet_unmod.bam"):
        with pysam.AlignmentFile(standin / name) as bam:
            records |= {record.query_name: record for record in bam}
    found = []
    with closing(
        open_container(InputFile.from_path(standin / "ivet_trace.fast5"), tmp_path / "index")
    ) as fast5:
        for read_id in expected["read_id"]:
            record, raw = records[read_id], fast5.read(0, read_id)
            layout = lay_out(record, record.reference_name, reference)
            stored = partial(fast5.basecalls, read_id)
            timing = find_timing(record, layout.called, len(raw.samples), ())
            found.append(
                paper_features(
                    Passage(record, record.reference_name, layout, raw, timing, stored_basecalls=stored),
                    levels_pa,
                    0,
                    U,
                )
            )
    found = pl.DataFrame(np.array(found), feature_names(U), orient="row")

    def agree(pattern, count, tolerance):
        names = expected.select(pl.col(pattern)).columns
        assert len(names) == count
        np.testing.assert_allclose(
            found[names], expected[names].cast(pl.Float64), rtol=tolerance, atol=tolerance
        )

    agree("^(group|kmer|kmer_stay|trace|runs):.*$", 4547, 1e-6)
    # epipore takes a long deletion for an intron, and the authors count it.
    gapless = [
        not re.search(r"(1[2-9]|[2-9]\d)D", records[read_id].cigarstring) for read_id in expected["read_id"]
    ]
    assert sum(gapless) == 15
    found, expected = found.filter(gapless), expected.filter(gapless)
    agree(r"^align:(Length|[ACGT]|[ACGT]to.*|estimate.*)$", 44, 1e-6)
    agree(r"^align:(binom|prop).*$", 8, 1e-3)  # the backgrounds are known to four digits
    agree(r"^align:fisher.*-$", 2, 1e-6)
