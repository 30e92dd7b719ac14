"""The `misspec` command. It stands apart from `misspec_jax`, whose import loads JAX, so that `--help` is quick."""
