import os
import subprocess

import pytest

from npu_emu._base.reporting.reports import printable
from npu_emu._base.storage import file_stems, shell_word


def test_names_that_would_share_a_file_get_their_own():
    stems = file_stems(["a/b", "a:b", "A_B", "..", "-rf", "é" * 200])
    assert list(stems.values()) == ["a_b", "a_b-2", "A_B-3", "_.", "_rf", "é" * 80]


@pytest.mark.parametrize(
    "name", ["a  b'$x*", "\u6a21\u3000\u578b", "a\tb\nc", "\udcff1"], ids=ascii
)
def test_a_shell_gets_back_the_name_that_a_report_prints(name):
    script = f"printf %s {printable(shell_word(name))}"
    assert subprocess.check_output(["bash", "-c", script]) == os.fsencode(name)
