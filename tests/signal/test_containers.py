"""The same reads in every container, folder and archive, and the files that are refused."""

import io
import shutil
import tarfile
import zipfile

import h5py
import numpy as np
import pod5
import pyslow5
import pytest
from polars.testing import assert_frame_equal

from benchmarks.signal_data import write_fast5
from models.errors import InputError
from models.signal import index
from models.simulate.signal import Molecule, simulate_run
from tests.signal.helpers import bases, files, pod5_reads, raw_reads, write_pod5


def write_single_fast5(folder, reads):
    for number, (read_id, raw) in enumerate(reads):
        (folder / str(number % 2)).mkdir(parents=True, exist_ok=True)
        with h5py.File(folder / str(number % 2) / f"read{number}.FAST5", "w") as fast5:
            fast5.create_dataset(f"Raw/Reads/Read_{number}/Signal", data=raw.samples, compression="gzip")
            fast5[f"Raw/Reads/Read_{number}"].attrs["read_id"] = read_id
            calibration = {
                "digitisation": 8192,
                "offset": raw.offset,
                "range": raw.scale * 8192,
                "sampling_rate": 3012,
            }
            fast5.create_group("UniqueGlobalKey/channel_id").attrs.update(
                {k: str(v) for k, v in calibration.items()}
            )
            fast5.create_group("UniqueGlobalKey/context_tags").attrs["sequencing_kit"] = "SQK-RNA001"
    return folder


def write_blow5(path, reads):
    file = pyslow5.Open(str(path), "w")
    file.write_header({"sequencing_kit": "sqk-rna002", "run_id": "run"})
    for read_id, raw in reads:
        file.write_record(
            {
                "read_id": read_id, "read_group": 0, "digitisation": 8192.0, "offset": raw.offset,
                "range": raw.scale * 8192, "sampling_rate": 3012.0, "len_raw_signal": len(raw.samples),
                "signal": raw.samples,
            }
        )  # fmt: skip
    file.close()
    return path


def run_folder(folder, run):
    """As MinKNOW leaves it, after a visit from a Mac."""
    reads = pod5_reads(run.pod5)
    write_pod5(folder / "pod5_pass" / "a.pod5", reads[:7])
    write_pod5(folder / "pod5_fail" / "b.pod5", reads[7:])
    for name in ("bam_pass", "bam_fail"):
        (folder / name).mkdir()
        shutil.copy(run.bam, folder / name / "run.bam")
    (folder / "pod5_pass" / "._a.pod5").write_bytes(b"\0\5\x16\7")
    (folder / "report.html").write_text("<html>")
    return folder


def pack(folder, kind):
    return type(folder)(shutil.make_archive(folder.parent / "packed", kind, folder.parent, folder.name))


CONTAINERS = {
    "vbz": lambda to, run: write_fast5(to / "a.fast5", raw_reads(run.pod5)),
    "gzip": lambda to, run: write_fast5(to / "a.fast5", raw_reads(run.pod5), "gzip"),
    "single": lambda to, run: write_single_fast5(to / "fast5", raw_reads(run.pod5)),
    "blow5": lambda to, run: write_blow5(to / "a.blow5", raw_reads(run.pod5)).rename(to / "upload"),
    "plain pod5": lambda to, run: write_pod5(
        to / "a.pod5", pod5_reads(run.pod5), signal_compression_type=pod5.SignalType.UncompressedSignal
    ),
    "mixed": lambda to, run: [
        write_fast5(to / "a.fast5", raw_reads(run.pod5)[:8]),
        write_pod5(to / "b.pod5", pod5_reads(run.pod5)[4:]),
        write_pod5(to / "empty.pod5", []),
    ],
}


@pytest.mark.parametrize("container", CONTAINERS)
def test_containers_give_the_same_bases(analyse, simulated, clean, tmp_path, container, monkeypatch):
    monkeypatch.setattr(index, "_SHARD_COST", 0.003)
    signal = CONTAINERS[container](tmp_path, simulated)
    before = sorted(tmp_path.rglob("*"))
    assert_frame_equal(bases(analyse(**files(simulated, signal=signal))), bases(clean))
    assert sorted(tmp_path.rglob("*")) == before


@pytest.mark.parametrize("archive", [None, "tar", "gztar", "zip"])
def test_a_minknow_run_folder_gives_both_inputs(analyse, simulated, clean, tmp_path, archive):
    folder = run_folder(tmp_path / "run", simulated)
    given = pack(folder, archive) if archive else folder
    outcome = analyse(**files(simulated, alignments=given, signal=given))
    assert_frame_equal(bases(outcome), bases(clean))
    assert outcome.summary["reads"] == 12


def test_links_in_a_folder_are_followed_once(analyse, simulated, clean, tmp_path):
    (tmp_path / "a.pod5").symlink_to(simulated.pod5)
    (tmp_path / "loop").symlink_to(tmp_path)
    assert_frame_equal(bases(analyse(**files(simulated, signal=tmp_path))), bases(clean))
    (tmp_path / "gone.pod5").symlink_to(tmp_path / "nowhere")
    with pytest.raises(InputError, match=r"gone\.pod5 cannot be read"):
        analyse(**files(simulated, signal=tmp_path))


@pytest.mark.parametrize(
    ("container", "damage"),
    [("vbz", "cut"), ("vbz", "head"), ("blow5", "cut"), ("blow5", "head"), ("plain pod5", "cut")],
)
def test_a_damaged_file_is_refused_by_name(analyse, simulated, tmp_path, container, damage):
    path = CONTAINERS[container](tmp_path, simulated)
    content = path.read_bytes()
    path.write_bytes(
        content[: len(content) // 2] if damage == "cut" else content[:8] + b"\xff" * 90 + content[98:]
    )
    with pytest.raises(InputError, match=f"{path.name} is truncated or damaged"):
        analyse(**files(simulated, signal=path))


@pytest.mark.parametrize("container", ["gzip", "blow5"])
def test_damage_inside_one_read_costs_only_that_read(analyse, simulated, tmp_path, container):
    path = CONTAINERS[container](tmp_path, simulated)
    content = bytearray(path.read_bytes())
    content[len(content) // 2 : len(content) // 2 + 64] = bytes(64)
    path.write_bytes(content)
    assert analyse(**files(simulated, signal=path)).summary["statuses"] == {
        "aligned": 11,
        "damaged_signal": 1,
    }


def tar_with(path, name, content=b"", **attributes):
    with tarfile.open(path, "w:gz", compresslevel=1) as tar:
        member = tarfile.TarInfo(name)
        member.size = len(content)
        for attribute, value in attributes.items():
            setattr(member, attribute, value)
        tar.addfile(member, io.BytesIO(content))
    return path


@pytest.mark.parametrize("name", ["../a.pod5", "run/../../a.pod5", "/a.pod5", "..\\a.pod5", "C:\\a.pod5"])
def test_an_archive_that_escapes_is_refused(analyse, simulated, tmp_path, name):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr(name, simulated.pod5.read_bytes())
    for path in (tmp_path / "a.zip", tar_with(tmp_path / "a.tgz", name, b"x")):
        with pytest.raises(InputError, match="escapes the archive's folder"):
            analyse(**files(simulated, signal=path))


def test_other_bad_archives(analyse, simulated, tmp_path):
    whole = pack(run_folder(tmp_path / "run", simulated), "tar")
    with tarfile.open(whole) as tar:
        (tmp_path / "cut.tar").write_bytes(whole.read_bytes()[: tar.getmembers()[-1].offset])
    for path, message in [
        (
            tar_with(tmp_path / "link.tgz", "a.pod5", type=tarfile.SYMTYPE, linkname=str(simulated.pod5)),
            "as a link",
        ),
        (tar_with(tmp_path / "zeros.tgz", "a.pod5", bytes(120 << 20)), "expands to more than 50 times"),
        (tar_with(tmp_path / "notes.tgz", "notes.txt", b"hello"), "holds no file that ends in .pod5"),
        (tmp_path / "cut.tar", "truncated or damaged"),
        (tmp_path / "run" / "bam_pass", "holds no file that ends in .pod5"),
    ]:
        with pytest.raises(InputError, match=message):
            analyse(**files(simulated, signal=path))


def test_a_fast5_may_not_point_into_other_files(analyse, simulated, tmp_path):
    reads = raw_reads(simulated.pod5)
    reads[0][1].samples.tofile(tmp_path / "other")
    with h5py.File(write_fast5(tmp_path / "a.fast5", reads), "a") as fast5:
        raw, count = fast5[f"read_{reads[0][0]}/Raw"], len(reads[0][1].samples)
        del raw["Signal"]
        raw.create_dataset("Signal", (count,), np.int16, external=[(str(tmp_path / "other"), 0, 2 * count)])
    with pytest.raises(InputError, match="points to data in other files"):
        analyse(**files(simulated, signal=tmp_path / "a.fast5"))


def test_an_overlong_read_is_not_decoded(analyse, simulated, tmp_path):
    reads = raw_reads(simulated.pod5)
    with h5py.File(write_fast5(tmp_path / "a.fast5", reads), "a") as fast5:
        del fast5[f"read_{reads[0][0]}/Raw/Signal"]
        fast5.create_dataset(f"read_{reads[0][0]}/Raw/Signal", (10**11,), np.int16, chunks=(1000,))
    outcome = analyse(**files(simulated, signal=tmp_path / "a.fast5"))
    assert outcome.summary["statuses"] == {"aligned": 11, "too_long": 1}


def test_another_runs_signal_is_refused(refusal, simulated, genes, tmp_path):
    other = simulate_run(tmp_path, "other", genes[0], [Molecule(genes[1][0])])
    assert "matches none of its 12 aligned reads" in refusal(
        "signal-align", **files(simulated, signal=other.pod5)
    )


def test_mixed_chemistries_need_the_override(analyse, simulated, clean, genes, tmp_path):
    other = simulate_run(tmp_path, "other", genes[0], [Molecule(genes[1][0])], "RNA004")
    inputs = files(simulated, signal=[simulated.pod5, other.pod5])
    with pytest.raises(InputError, match=r"run\.pod5 is RNA002 and other\.pod5 is RNA004"):
        analyse(**inputs)
    assert_frame_equal(bases(analyse(**inputs, chemistry="RNA002")), bases(clean))
