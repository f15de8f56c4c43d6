import os
from pathlib import Path

import jax
import pytest
from hypothesis import HealthCheck, settings

jax.config.update("jax_num_cpu_devices", 4)
# The command would otherwise read and write the user's own cache.
jax.config.update("jax_enable_compilation_cache", False)
os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"

settings.register_profile(
    "seeded",
    derandomize=True,
    max_examples=15,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def test_data():
    """The folder of third-party models and vectors."""
    if not os.environ.get("NPU_EMU_TEST_DATA"):
        pytest.skip("NPU_EMU_TEST_DATA is not set")
    return Path(os.environ["NPU_EMU_TEST_DATA"])


@pytest.fixture(autouse=True, scope="module")
def _release_compiled_code():
    """A process may map only so many executables."""
    yield
    jax.clear_caches()
