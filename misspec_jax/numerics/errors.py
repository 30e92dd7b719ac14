"""The one error that an invalid problem raises."""

import jax


class ModelError(ValueError):
    """A model, space or parameter is invalid. The message names it and says what to change."""


def require_float64() -> None:
    if jax.dtypes.canonicalize_dtype(float) != "float64":
        raise ModelError(
            "JAX's 64-bit mode is off, and misspec_jax needs float64. "
            "Turn it back on with jax.config.update('jax_enable_x64', True)."
        )
