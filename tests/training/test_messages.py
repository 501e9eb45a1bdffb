"""What `kweave train` says about its disk and its data."""

import struct
import subprocess
import sys

import pytest
from tensorboardX.proto.event_pb2 import Event

from tests.training.runs import PLAIN, arguments, write_images

# In a process of its own, since threads and exit handlers print there too.
FILLS_UP = """
import resource, sys
from kweave.cli.main import main
from kweave.training.step import Stepper
update = Stepper.update
def on_a_full_disk(*arguments):
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, resource.getrlimit(resource.RLIMIT_FSIZE)[1]))
    return update(*arguments)
Stepper.update = on_a_full_disk
sys.exit(main(sys.argv[1:]))
"""


def test_a_full_disk_gives_one_line(tmp_path, pytestconfig):
    pytest.importorskip("resource")
    words = arguments(write_images(tmp_path / "data"), tmp_path / "run", *PLAIN)
    command = [sys.executable, "-c", FILLS_UP, *words]
    done = subprocess.run(command, capture_output=True, text=True, cwd=pytestconfig.rootpath, timeout=300)
    assert done.returncode == 2
    assert len(done.stderr.splitlines()) == 1 and "File too large" in done.stderr, done.stderr


def test_the_event_file_holds_the_curves_and_pictures(cli, tmp_path):
    assert cli(*arguments(write_images(tmp_path / "data"), tmp_path / "run", *PLAIN)).status == 0
    (file,) = (tmp_path / "run").glob("events.out.tfevents.*")
    content, events = file.read_bytes(), []
    while content:  # Length, checksum, event, checksum.
        (length,) = struct.unpack_from("<Q", content)
        events.append(Event.FromString(content[12 : 12 + length]))
        content = content[16 + length :]
    values = [(event.step, value) for event in events for value in event.summary.value]
    assert events[0].file_version == "brain.Event:2"
    assert [step for step, value in values if value.tag == "train/loss"] == [3, 6]
    assert any(value.image.width for _, value in values)


def test_files_left_out_of_the_data_folders_are_named(cli, tmp_path):
    train, val = write_images(tmp_path / "train"), write_images(tmp_path / "val", subjects=1)
    (train / "scan.nii.part").write_text("half")
    (val / "notes.txt").write_text("text")
    result = cli(*arguments(train, tmp_path / "run", *PLAIN, "--data.val", val, steps=2))
    assert result.status == 0
    assert f"{train}: Not taken as scans: scan.nii.part." in result.out
    assert f"{val}: Not taken as scans: notes.txt." in result.out
