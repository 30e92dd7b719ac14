import gc
import os

import jax
import pytest

# The tests spend their time compiling programs that run once. The manual's samples run with XLA's defaults.
FLAGS = ["backend_optimization_level=0", "llvm_disable_expensive_passes=true", "cpu_parallel_codegen_split_count=1"]
FLAGS += ["cpu_use_fusion_emitters=false"] * (jax.__version_info__ < (0, 11))
os.environ.setdefault("XLA_FLAGS", " ".join(f"--xla_{flag}" for flag in FLAGS))
gc.set_threshold(200_000, 50, 100)


@pytest.fixture(autouse=True, scope="module")
def release_compiled_code():
    """A process that keeps thousands of compiled programs runs out of memory maps, and aborts."""
    yield
    jax.clear_caches()
    gc.collect()
