import jax
import pytest

from npu_emu import _jax
from npu_emu.caching import disk


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """Turns the cache on, in an empty folder."""
    monkeypatch.setattr(disk, "local_cache_folder", lambda: _jax.local_cache_folder() and tmp_path)
    yield tmp_path / "npu_emu"
    jax.clear_caches()
