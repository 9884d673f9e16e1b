"""The check of signal files at submission. The index stage refuses the rest in the same words."""

from itertools import islice

from models.formats.check import check_alignments
from models.formats.eventalign import eventalign_tables
from models.formats.folders import no_members, walk_folder
from models.formats.raw import CONTAINER_FORMATS, inspecting
from models.request import Request
from models.signal.chemistry import chemistry_of_run
from models.signal.declaration import SIGNAL_COLUMN, SignalParameters

_MAX_FILES_OPENED = 8


def check_signal(request: Request[SignalParameters]) -> None:
    containers = []
    for sample in request.samples:
        files = sample.files.get(SIGNAL_COLUMN, [])
        eventalign_tables(files)
        for file in files:
            if file.format == "folder":
                first = next(walk_folder(file, CONTAINER_FORMATS), None)
                if first is None:
                    raise no_members(file, CONTAINER_FORMATS)
                containers.append(first)
            elif file.format in CONTAINER_FORMATS:
                containers.append(file)
    for file in islice(containers, _MAX_FILES_OPENED):
        with inspecting(file) as container:
            for facts in container.run_facts() if request.params.chemistry == "auto" else ():
                chemistry_of_run(facts, file.name)


def check_reads_and_signal(request: Request[SignalParameters]) -> None:
    check_signal(request)
    check_alignments(request)
