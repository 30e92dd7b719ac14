import gc

import jax
import pytest


@pytest.fixture(autouse=True, scope="module")
def release_compiled_code():
    """A process that keeps thousands of compiled programs runs out of memory maps, and aborts."""
    yield
    jax.clear_caches()
    gc.collect()
