"""A posterior's mean and spread by BlackJAX, with about as few draws as meet the accuracy that `posterior` promises."""

import blackjax
import jax
import jax.numpy as jnp

WARM_UP, DRAWS = 150, 300


def by_blackjax(log_density, dim):
    @jax.jit
    def run(key):
        first, second = jax.random.split(key)
        (state, settings), _ = blackjax.window_adaptation(blackjax.nuts, log_density).run(
            first, jnp.zeros(dim), WARM_UP
        )
        sampler = blackjax.nuts(log_density, **settings)

        def step(state, key):
            state = sampler.step(key, state)[0]
            return state, state.position

        draws = jax.lax.scan(step, state, jax.random.split(second, DRAWS))[1]
        return draws.mean(0), draws.std(0)

    return lambda: run(jax.random.key(0))
