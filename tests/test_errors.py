import warnings
from concurrent.futures import ThreadPoolExecutor

from npu_emu.errors import muted, warn


def test_muting_holds_for_one_thread_and_ends_with_its_block():
    with warnings.catch_warnings(record=True, action="always") as seen:
        with muted(), ThreadPoolExecutor(1) as other:
            warn("dropped")
            other.submit(warn, "from another thread").result()
        warn("afterwards")
    assert [str(found.message) for found in seen] == ["from another thread", "afterwards"]
