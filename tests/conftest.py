import gc
import os

import jax
import pytest

# The tests spend their time compiling programs that run once. The manual's samples run with XLA's defaults.
os.environ.setdefault(
    "XLA_FLAGS",
    "--xla_backend_optimization_level=0 --xla_cpu_use_fusion_emitters=false --xla_llvm_disable_expensive_passes=true "
    "--xla_cpu_parallel_codegen_split_count=1",
)
gc.set_threshold(200_000, 50, 100)


@pytest.fixture(autouse=True, scope="module")
def release_compiled_code():
    """A process that keeps thousands of compiled programs runs out of memory maps, and aborts."""
    yield
    jax.clear_caches()
    gc.collect()
