import os
from pathlib import Path
from unittest import mock

import jax
import pytest
from hypothesis import HealthCheck, settings

from npu_emu.compiler.graph.verify import verify
from npu_emu.compiler.passes import pipeline

# In the environment, so that subprocesses share the cache and leave the user's own alone.
CACHE = Path(__file__).parents[1] / ".pytest_cache/xla"
os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(CACHE))
os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
jax.config.update("jax_compilation_cache_dir", os.environ["JAX_COMPILATION_CACHE_DIR"])
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
jax.config.update("jax_num_cpu_devices", 4)
jax.config.update("jax_numpy_rank_promotion", "raise")
jax.config.update("jax_numpy_dtype_promotion", "strict")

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


@pytest.fixture(autouse=True, scope="session")
def _verify_after_every_pass():
    def verified(run_pass, converted):
        def run(graph):
            graph = run_pass(graph)
            verify(graph, converted=converted)
            return graph

        return run

    def with_verifier(*arguments, plain=pipeline.pipeline):
        passes = plain(*arguments)
        return [verified(run_pass, run_pass is passes[-1]) for run_pass in passes]

    with mock.patch.object(pipeline, "pipeline", with_verifier):
        yield


@pytest.fixture(autouse=True, scope="module")
def _compiler_settings(request):
    """Most of a test's time is compilation, so XLA optimises only where that is under test."""
    optimised = request.node.get_closest_marker("optimised") is not None
    jax.config.update("jax_disable_most_optimizations", not optimised)
    yield
    # The setting is no part of jit's cache key, and a process may map only so many executables.
    jax.clear_caches()
