import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from npu_emu import NpuEmuError
from npu_emu._base.storage import (
    staged_folder,
    write_file,
)

SIGNALLED = """
import signal, sys
from npu_emu._base.storage import staged_folder

number = int(sys.argv[2])
signal.signal(number, getattr(signal, sys.argv[3]))
with staged_folder(sys.argv[1], ["y"]) as scratch:
    (scratch / "y").write_text("new")
    signal.raise_signal(number)
"""


def texts(folder):
    return {path.name: path.is_file() and path.read_text() for path in folder.iterdir()}


def write_both(folder, text="new", named=()):
    with staged_folder(folder, named) as scratch:
        for name in "ab":
            (scratch / name).write_text(text)


@pytest.mark.parametrize(
    ("number", "handler", "status", "text"),
    [
        (signal.SIGTERM, "SIG_DFL", -signal.SIGTERM, "old"),
        (signal.SIGHUP, "SIG_DFL", -signal.SIGHUP, "old"),
        (signal.SIGHUP, "SIG_IGN", 0, "new"),
    ],
    ids=["terminated", "hung up", "under nohup"],
)
def test_a_signal_leaves_no_scratch_folder(tmp_path, number, handler, status, text):
    (tmp_path / "y").write_text("old")
    command = [sys.executable, "-c", SIGNALLED, tmp_path, str(int(number)), handler]
    assert subprocess.run(command, check=False).returncode == status
    assert texts(tmp_path) == {"y": text}


def test_writing_leaves_the_handlers_alone_and_works_in_any_thread(tmp_path):
    before = signal.getsignal(signal.SIGTERM)
    write_file(tmp_path / "a", "main")
    with ThreadPoolExecutor() as pool:
        pool.submit(write_file, tmp_path / "b", "other").result()
    assert signal.getsignal(signal.SIGTERM) is before
    assert texts(tmp_path) == {"a": "main", "b": "other"}


def test_an_interrupt_between_two_moves_leaves_one_set_of_files(tmp_path, monkeypatch):
    (tmp_path / "b").write_text("old")
    replace = Path.replace

    def move_and_stop(path, target):
        monkeypatch.undo()
        replace(path, target)
        raise KeyboardInterrupt

    monkeypatch.setattr(Path, "replace", move_and_stop)
    with pytest.raises(KeyboardInterrupt):
        write_both(tmp_path, named=["b"])
    assert texts(tmp_path) == {"a": "new", "b": "new"}


def test_a_folder_in_the_way_stops_all_the_files(tmp_path):
    (tmp_path / "a").write_text("old")
    (tmp_path / "b").mkdir()
    with pytest.raises(NpuEmuError, match="b: it is a folder"):
        write_both(tmp_path, named=["a"])
    assert texts(tmp_path) == {"a": "old", "b": False}


def test_an_open_stream_is_written_to_and_not_replaced(tmp_path, capfd):
    print("table")
    write_file("/dev/stdout", "json\n")
    print("more")
    assert capfd.readouterr().out == "table\njson\nmore\n"
    (tmp_path / "log").write_text("earlier\n")
    with (tmp_path / "log").open("a") as log:
        write_file(f"/dev/fd/{log.fileno()}", "json\n")
    assert texts(tmp_path) == {"log": "earlier\njson\n"}


def test_text_may_hold_a_path_that_is_not_utf_8(tmp_path):
    write_file(tmp_path / "r.html", "\u6a21\udcff")
    assert (tmp_path / "r.html").read_bytes().decode() == "\u6a21\\udcff"


def test_a_failure_halfway_leaves_the_folder_as_it_was(tmp_path):
    (tmp_path / "y.npy").write_text("old")

    def write_and_stop():
        with staged_folder(tmp_path) as scratch:
            (scratch / "y.npy").write_text("new")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write_and_stop()
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"y.npy": "old"}


def test_a_replaced_file_keeps_its_permissions(tmp_path):
    write_both(tmp_path)
    (tmp_path / "a").chmod(0o600)
    (tmp_path / "b").chmod(0o664)
    write_both(tmp_path, "newer")
    write_file(tmp_path / "a", "newest")
    assert texts(tmp_path) == {"a": "newest", "b": "newer"}
    assert [(tmp_path / name).stat().st_mode & 0o777 for name in "ab"] == [0o600, 0o664]
