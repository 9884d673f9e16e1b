"""The recipe of the built-in level tables, checked against ONT's. `--write` replaces the package's files."""

import argparse
from pathlib import Path

import numpy as np

import models.signal
from benchmarks.measure import DATA, report
from benchmarks.signal_data import BETA_GAL, CURLCAKE, read_set
from models.formats.detect import InputFile
from models.signal.chemistry import CHEMISTRIES
from models.signal.learner import learn_table
from models.signal.levels import built_in_table, format_table, read_level_table

RNA002_READS = (
    CURLCAKE,
    read_set("nanoid/standin", "ivet_unmod.bam", "ivet_unmod.pod5", "ivet.fa"),
    read_set("signal/actb", "wt1.bam", "wt1.pod5"),
    read_set("signal/actb", "kd1.bam", "kd1.pod5"),
    read_set("signal/sequins", "reads.bam", "reads.blow5"),
)
CREDITS = {
    "RNA002": (
        "Fitted by epipore to reads of Liu, Begik et al., Nat Commun 10:4079 (2019), Wu et al., Nat Commun "
        "15:4049 (2024), the Nanocompore authors and Hiruna Samarakoon (squigualiser)."
    ),
    "RNA004": "epipore's RNA002 table, adapted to reads of Natalia Gumińska and the ninetails authors.",
}
ONT_TABLES = {"RNA002": "rna002_5mer_levels_v1.txt", "RNA004": "rna004_9mer_levels_v1.txt.gz"}


def ont_levels(chemistry: str) -> np.ndarray:
    """In pA, averaged over all but the centre 5-mer."""
    file = InputFile.from_path(DATA / "signal" / "kmer" / ONT_TABLES[chemistry])
    table = read_level_table(file, CHEMISTRIES[chemistry])
    return table.levels_pa.reshape(4 ** (table.centre - 2), 1024, -1).mean(axis=(0, 2))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--write", action="store_true")
    write = parser.parse_args().write
    reads = [passage for source in RNA002_READS for passage in source.passages()]
    tables = {"RNA002": learn_table(reads, CHEMISTRIES["RNA002"], rounds=8)}
    tables["RNA004"] = learn_table(
        BETA_GAL.passages(), CHEMISTRIES["RNA004"], rounds=4, start=tables["RNA002"]
    )
    for name, table in tables.items():
        if write:
            path = Path(models.signal.__file__).parent / "tables" / f"{name}.tsv"
            path.write_text(f"# {CREDITS[name]}\n{format_table(table)}", encoding="utf-8")
        else:
            distance = np.abs(table.levels_pa - built_in_table(CHEMISTRIES[name]).levels_pa).max()
            report(f"{name}: largest distance from the shipped table", distance, "pA", at_most=0.5)
        report(f"{name}: correlation with ONT's table", np.corrcoef(table.levels_pa, ont_levels(name))[0, 1])


if __name__ == "__main__":
    main()
