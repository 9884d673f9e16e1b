import gzip
from itertools import pairwise

import numpy as np
import pytest

from models.errors import InputError
from models.formats.contigs import match_contigs
from models.formats.detect import InputFile
from models.formats.reference import build_reference, open_reference
from tests.formats.layer import random_contigs


def reference_from(content, folder):
    (folder / "upload").write_bytes(content)
    file = InputFile.from_path(folder / "upload", "ref.fa")
    build_reference(file, folder)
    return open_reference(file, folder)


@pytest.mark.parametrize("seed", range(12))
def test_any_wrapping_case_and_line_end_give_the_same_bases(seed, tmp_path):
    rng = np.random.default_rng(seed)
    lengths = {f"c{number}": rng.choice([1, 70, 4096, 9000, 270_000]) for number in range(5)}
    contigs = random_contigs(rng, lengths)
    line_end = ["\n", "\r\n", "\r", " \n\n"][seed % 4]
    text = "\ufeff" * (seed % 2)
    for name, sequence in contigs.items():
        written = [sequence, sequence.lower(), sequence.replace("T", "U")][rng.integers(3)]
        cuts = [0, *np.sort(rng.integers(0, len(written), len(written) // 60)), len(written)]
        lines = [written[start:end] for start, end in pairwise(cuts)]
        text += line_end.join([f">{name} variant A>G, é", *lines]) + line_end * rng.integers(2)
    reference = reference_from(gzip.compress(text.encode(), 1) if seed % 3 == 0 else text.encode(), tmp_path)

    assert reference.names == list(contigs)
    for name, sequence in contigs.items():
        assert reference.sequence(name).decode() == sequence
        start, end = np.sort(rng.integers(-5, len(sequence) + 6, 2))
        assert reference.sequence(name, start, end).decode() == f"NNNNN{sequence}NNNNN"[start + 5 : end + 5]


def test_a_header_may_straddle_any_border_of_the_reader(tmp_path):
    for length in range(262_120, 262_146):
        reference = reference_from(b">a\n" + b"C" * length + b"\n>b >long name\nGATR\n", tmp_path)
        assert reference.lengths.tolist() == [length, 4]
        assert reference.codes("b").tolist() == [2, 0, 3, 4]


def test_a_repeated_contig_is_refused_only_if_it_differs(tmp_path):
    assert reference_from(b">a\nACGT\n>b\nGG\n>a\nacgu\n", tmp_path).names == ["a", "b"]
    with pytest.raises(InputError, match="two different contigs named 'a'"):
        reference_from(b">a\nACGT\n>a\nACGG\n", tmp_path)


def test_a_fasta_without_bases_or_cut_short_is_refused(tmp_path):
    with pytest.raises(InputError, match="holds no sequence"):
        reference_from(b">a\n>b\n", tmp_path)
    sequence = random_contigs(np.random.default_rng(0), {"a": 400_000})["a"]
    with pytest.raises(InputError, match="truncated"):
        reference_from(gzip.compress(f">a\n{sequence}".encode(), 1)[:-5000], tmp_path)


def test_contig_names_match_across_conventions_but_never_twice():
    assert match_contigs(["1", "MT", "X", "2"], ["chrM", "chr1", "ChrX"]) == [1, 0, 2, -1]
    assert match_contigs(["chr1", "1"], ["1"]) == [-1, 0]
    assert match_contigs(["M"], ["chrM", "MT"]) == [-1]
