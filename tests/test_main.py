import signal
import subprocess
import sys


def start(folder, *arguments):
    command = [sys.executable, "-m", "npu_emu", *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)


def test_the_exit_status_is_the_commands(tmp_path):
    assert start(tmp_path, "run", "--no_such_flag").returncode == 2


def test_ctrl_c_during_the_first_imports_is_silent(tmp_path):
    (tmp_path / "cyclopts.py").write_text("import signal; signal.raise_signal(signal.SIGINT)")
    ended = start(tmp_path, "--help")
    assert (ended.returncode, ended.stderr) == (-signal.SIGINT, "")
