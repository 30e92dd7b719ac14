"""The flow of action frequencies, and the ODE of a normal posterior."""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from known_models import THREE_ACTIONS
from scipy.integrate import solve_ivp

import misspec_jax as mj
from misspec_jax.learning.flows import flow, normal_flow

ASSESSMENT = mj.models.assessment()
CYCLING = mj.Model(**THREE_ACTIONS, params={"win": 1.0})
# Her belief is the frequency of each action, so this is a symmetric game of any payoffs.
SYMMETRIC = mj.Model(
    utility=lambda theta, a, p: p["payoffs"][a.astype(int)] @ theta,
    divergence=lambda theta, a, p: ((theta - jnp.eye(4)[a.astype(int)]) ** 2).sum(),
    actions=mj.Finite(np.arange(4)),
    beliefs=mj.Box(-np.ones(4), 2 * np.ones(4)),
    params={"payoffs": np.eye(4)},
)
TABLES = mj.Model(
    utility=lambda theta, a, p: p["payoffs"][a.astype(int), theta.astype(int)],
    divergence=lambda theta, a, p: p["misfits"][a.astype(int), theta.astype(int)],
    actions=mj.Finite(np.arange(3)),
    beliefs=mj.Finite(np.arange(2)),
    params={"payoffs": np.array([[1, 0], [0, 1], [-9.0, -9]]), "misfits": np.array([[2, 0], [0, 1], [1.0, 1]])},
)
GAME = mj.Game.from_payoffs(lambda p: p["A"], lambda p: p["B"], params={"A": np.eye(3), "B": np.eye(3)})


def rock_paper_scissors(win):
    return np.array([[0, -2, win], [win, 0, -3], [-1.5, win, 0]])


def time_to_centre(payoffs, start):
    """Switch by switch, in counts of periods, where payoffs are linear."""
    counts = np.array(start)
    action = (payoffs @ counts).argmax()
    for _ in range(400):
        values, rates, rival = payoffs @ counts, payoffs[:, action], (action + 1) % 3
        counts[action] += (values[action] - values[rival]) / (rates[rival] - rates[action])
        action = rival
    return np.log(counts.sum())


@pytest.mark.slow
def test_the_cycle_has_the_known_vertices_and_period_around_an_unstable_equilibrium():
    found = flow(CYCLING, starts=1)
    (rest,), (cycle,) = found.rest_points, found.cycles
    vertices = np.roll(cycle.vertices, -cycle.vertices[:, 0].argmax(), 0)
    assert vertices == pytest.approx(np.array([[6, 1, 2], [6, 9, 2], [2, 3, 6]]) / [[9], [17], [11]], abs=1e-9)
    assert cycle.period == pytest.approx(2.1972245773362196, abs=1e-9)
    assert (rest.equilibrium.stability, rest.stability) == (mj.Stability.UNDETERMINED, mj.Stability.UNSTABLE)
    assert found.attractors == (cycle,) and found.shares.tolist() == [0, 1] and found.status == mj.Status.OK
    assert "cycle of period 2.19722" in repr(found)


def test_the_spiral_is_stable_and_ends_in_finite_time_with_no_new_compile():
    flow(CYCLING, starts=1, horizon=0.1)
    programs = {key: program._cache_size() for key, program in CYCLING.problem.compiled.items()}
    found = flow(CYCLING, {"win": 2.2}, starts=[start := [0.7, 0.2, 0.1]])
    assert programs == {key: program._cache_size() for key, program in CYCLING.problem.compiled.items()}
    (rest,), (path,) = found.rest_points, found.paths
    assert rest.stability == mj.Stability.STABLE and rest.probed and not found.cycles
    assert path.weights[-1] == pytest.approx([0.4120982986767486, 0.29867674858223064, 0.2892249527410208], abs=1e-8)
    assert path.arrival == pytest.approx(time_to_centre(rock_paper_scissors(2.2), start), abs=1e-7)


def test_a_spiral_ends_on_a_line_along_which_the_path_slides():
    payoffs = np.pad(rock_paper_scissors(3.0), (0, 1))
    payoffs[3] = -9  # The fourth action is never played, and leaves the others' payoffs alone.
    path = flow(SYMMETRIC, {"payoffs": payoffs}, starts=[[0.35, 0.1, 0.05, 0.5]], search=False).paths[0]
    landing = time_to_centre(payoffs[:3, :3], [0.35, 0.1, 0.05])
    assert path.times[path.sliding][0] == pytest.approx(np.log(np.exp(landing) + 0.5), abs=1e-7)
    assert path.weights[:, 3] == pytest.approx(0.5 * np.exp(-path.times))
    centre = np.linalg.solve(payoffs[:3, :3], np.ones(3))
    assert path.limit["weights"] == pytest.approx([*centre / centre.sum(), 0], abs=1e-6)
    assert path.arrival == np.inf


def test_the_monopolist_arrives_at_the_times_of_example_5_1():
    found = flow(mj.models.monopolist(), starts=[[1, 0], [0.5, 0.5], [0, 1]], search=False)
    expected = [0.02817087696669632, 2.8903717578961645, 3.58351893845611]
    assert [path.arrival for path in found.paths] == pytest.approx(expected, abs=1e-9)
    assert found.attractors[0].weights == pytest.approx([35 / 36, 1 / 36], abs=1e-8)
    assert found.paths[2].time_within(0.1, of="weights") == pytest.approx(-np.log(1 / 36 + 0.1))


def test_sliding_follows_its_closed_form_until_another_action_is_better():
    # Actions 0 and 1 each spoil themselves. Action 2 gains as action 3 is forgotten.
    payoffs = np.array([[-1, 0, 0, 0], [0, -2, 0, 0], [-0.5, -0.5, 0, -1], [-9, -9, -9, -9.0]])
    path = flow(SYMMETRIC, {"payoffs": payoffs}, starts=[[0, 0.1, 0, 0.9]], search=False).paths[0]
    enters, leaves = path.switches[:2]
    # In counts: the tie is at x0 = 2 x1, and action 2 catches up when x0 = 0.75 x0 + 0.9.
    assert path.times[[enters, leaves]] == pytest.approx(np.log([1.2, 6.3]), abs=1e-8)
    periods = np.exp(path.times[enters : leaves + 1, None])
    counts = (periods - 0.9) * [2 / 3, 1 / 3, 0, 0] + [0, 0, 0, 0.9]
    assert path.weights[enters : leaves + 1] == pytest.approx(counts / periods, abs=1e-8)
    assert path.sliding[enters:leaves].all() and not path.sliding[:enters].any()


def test_a_tie_between_two_beliefs_is_held_by_the_actions_that_mixed_beliefs_support():
    plain = flow(TABLES, starts=[[1, 0, 0]])
    assert plain.paths[0].arrival == pytest.approx(np.log(3))
    assert plain.paths[0].belief[-1] == pytest.approx(0.5)
    # The third action is best at beliefs in between, and tells the two parameters apart no further.
    safe = flow(TABLES, {"payoffs": [[1, 0], [0, 1], [0.7, 0.7]]}, starts=[[1, 0, 0]])
    assert safe.limits[safe.ends[0]].weights == pytest.approx([0, 0, 1])


def test_a_switch_is_found_even_when_the_path_has_all_but_stopped():
    params = {"misfits": [[2e-8, 0], [0, 1], [1, 1]]}
    path = flow(TABLES, params, starts=[[0.5, 0.5, 0]], search=False).paths[0]
    assert path.arrival == pytest.approx(np.log(0.5 / 2e-8), abs=1e-3)


def test_shapleys_game_cycles():
    payoffs = np.roll(np.eye(3), 1, 1)
    found = flow(GAME, {"A": payoffs, "B": payoffs.T}, starts=2)
    # Each run is longer than the last by the real root of x**3 = x**2 + 1.
    assert found.cycles[0].period == pytest.approx(6 * np.log(np.roots([1, -1, 0, -1]).real.max()), abs=1e-8)
    assert [x.shape for x in found.cycles[0].vertices] == [(6, 3), (6, 3)]
    assert [rest.stability for rest in found.rest_points] == [mj.Stability.UNSTABLE]


def test_a_zero_sum_game_spirals_in_for_ever():
    payoffs = np.array([[2, -1, 9], [-1, 1, 9], [-9, -9, 0.0]])
    found = flow(GAME, {"A": payoffs, "B": -payoffs}, starts=[([1, 0, 0], [0.9, 0.1, 0])])
    assert found.paths[0].arrival == np.inf and found.status == mj.Status.OK
    assert np.array(found.limits[found.ends[0]].weights) == pytest.approx(np.array([[0.4, 0.6, 0]] * 2))


def test_basins_of_a_coordination_game_and_a_start_with_two_ways_on():
    payoffs = np.diag([1.0, 1, 0]) - [[0], [0], [1]]
    found = flow(GAME, params := {"A": payoffs, "B": payoffs.T}, starts=16)
    leads = np.array([sum(w[0, 0] - w[0, 1] for w in path.weights) for path in found.paths])
    assert [found.limits[end].weights[0][0] for end in found.ends] == pytest.approx(1.0 * (leads > 0))
    assert found.shares.sum() == 1 and len(found.attractors) == 2
    tied = flow(GAME, params, starts=[([0.9, 0.1, 0], [0.1, 0.9, 0])])
    assert not tied.paths[0].unique and tied.status == mj.Status.DEGENERATE


def test_logit_choice_has_a_smooth_cycle():
    payoffs, scale = rock_paper_scissors(1.0), 0.08
    model = mj.Model(
        utility=lambda theta, a, p: jnp.asarray(payoffs)[a.astype(int)] @ jnp.append(theta, 1 - theta.sum()),
        divergence=lambda theta, a, p: ((theta - (a == np.arange(2))) ** 2).sum(),
        actions=mj.Finite(np.arange(3)),
        beliefs=mj.Box([-1, -1], [2, 2]),
        choice=mj.Logit(scale),
    )
    (cycle,) = flow(model, starts=1, search=False).cycles

    def field(_, x):
        return (scores := np.exp(payoffs @ x / scale)) / scores.sum() - x

    exact = solve_ivp(field, (0, cycle.period), cycle.path.weights[0], t_eval=cycle.path.times, rtol=1e-10, atol=1e-12)
    assert cycle.path.weights == pytest.approx(exact.y.T, abs=1e-5)
    assert exact.y[:, -1] == pytest.approx(exact.y[:, 0], abs=1e-5) and np.ptp(exact.y[0]) > 0.1


def test_continuous_actions_accumulate_as_the_sufficient_statistics_do():
    found = flow(ASSESSMENT, starts=[0.082, 0.083])
    assert [rest.belief for rest in found.rest_points] == pytest.approx([0.2, 0.6524578931233812, 1.327327652729724])
    assert found.ends.tolist() == [0, 2]

    def field(_, state):  # Echenique and Li's equation (19), by hand.
        square = np.clip(state[0], 0.04, 6.25)
        h = 1.2 * square / (0.5 * square + 6)
        return [h**3 / 2.25 * (2.25 - 0.15 / h - state[0]) / state[1], h**3 / 2.25 - state[1]]

    def corner(_, state):
        return state[0] - 0.04

    path, start = found.paths[0], [2.25 - 0.15 / 0.082, 0.082**3 / 2.25]
    exact = solve_ivp(field, (0, 30), start, t_eval=path.times, events=corner, rtol=1e-11, atol=1e-16)
    assert path.belief == pytest.approx(np.sqrt(exact.y[0].clip(0.04)), abs=2e-4)
    assert path.time_within(1e-9) == pytest.approx(exact.t_events[0][0], abs=1e-3)


def test_what_is_not_settled_says_so():
    short = flow(GAME, {"A": np.roll(np.eye(3), 1, 1), "B": np.roll(np.eye(3), 1, 0)}, starts=1, horizon=1.0)
    assert short.status == mj.Status.INCOMPLETE and short.ends.tolist() == [-1] and not short.shares.any()
    assert short.paths[0].times[-1] == pytest.approx(1) and np.isnan(short.paths[0].arrival)
    assert "`horizon`" in repr(short) and "`steps`" in flow(TABLES, starts=[[1, 0, 0]], steps=2).paths[0].note
    refuted = flow(TABLES, {"misfits": [[np.inf, 0], [0, np.inf], [1, 1]]}, starts=1, search=False)
    assert refuted.status == mj.Status.INCOMPLETE and "no best fit" in repr(refuted.paths[0])


def test_the_normal_ode_of_the_assessment_model():
    found = normal_flow(ASSESSMENT, transform=jnp.square, starts=[[1, 0.02], [0.42, 0.02], [0.43, 1e-4]])
    expected = [
        ([-16.5625, 2.2529508650997633e-07], [[-1, 0], [0, -1]]),
        ([0.42570130229900155, 0.0002470605561655946], [[3.1385795349612455, 0], [0.0016814347830181758, -1]]),
        ([1.7617986977009985, 0.012891233007846004], [[-0.7583712016279122, 0], [0.019141037477073502, -1]]),
    ]
    for rest, (state, jacobian) in zip(found.rest_points, expected, strict=True):
        assert rest.state == pytest.approx(state, rel=1e-8, abs=0)
        assert rest.jacobian == pytest.approx(np.array(jacobian), rel=1e-8, abs=1e-12)
    assert found.field([1, 0.02]) == pytest.approx([0.06117432862994993, -0.01720345926263086], rel=1e-8)
    assert [rest.kind for rest in found.rest_points] == ["sink", "saddle", "sink"]
    assert found.ends.tolist() == [2, 0, 2] and found.status == mj.Status.OK
    assert found.field(np.ones((4, 5, 2))).shape == (4, 5, 2)
    with pytest.raises(mj.ModelError, match="positive definite"):
        found.field([1, -0.02])


def test_the_normal_ode_of_two_groups():
    true, error, shares = np.array([1.5, 1.3]), np.array([0.05, -0.04]), np.array([0.6, 0.4])
    model = mj.Model(
        truth=lambda h, p: dist.Normal(h * true**2, h**-0.5),
        perceived=lambda beta, h, p: dist.Normal(error + h * beta**2, h**-0.5),
        utility=lambda beta, h, p: h * shares @ beta**2 - 4 * h**2,
        actions=mj.Interval(0.01, 1),
        beliefs=mj.Box([1, 1], [2, 2]),
        single_peaked=True,
    )

    def field(state):  # Equation (25), by hand.
        h = shares @ np.clip(state[:2], 1, 4) / 8
        return np.append(h**3 * (true**2 - error / h - state[:2]) / state[2:], h**3 - state[2:])

    found, state = normal_flow(model, transform=jnp.square, starts=2), np.array([2.0, 0.5, 0.01, 0.03])
    assert found.field(state) == pytest.approx(field(state), rel=1e-9)
    slopes = np.transpose([field(state + step) - field(state - step) for step in 1e-7 * np.eye(4)]) / 2e-7
    assert found.jacobian(state) == pytest.approx(slopes, rel=1e-6)
    assert field(found.sinks[0].state) == pytest.approx(np.zeros(4), abs=1e-10)
    assert found.shares.tolist() == [1]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: flow(mj.models.effort), "Expected a Model"),
        (lambda: flow(TABLES, starts=0), "`starts`"),
        (lambda: flow(TABLES, starts=10**6), "`starts`"),
        (lambda: flow(TABLES, starts=[0.2, 0.3, 0.5]), "weights of Finite actions"),
        (lambda: flow(TABLES, starts=[[0.5, 0.6, 0]]), "summing to 1"),
        (lambda: flow(GAME, starts=[[1, 0, 0]]), "in a game"),
        (lambda: flow(ASSESSMENT, starts=[2.0]), "not in `actions`"),
        (lambda: flow(TABLES, horizon=np.inf), "`horizon`"),
        (lambda: flow(TABLES, steps=0.5), "`steps`"),
        (lambda: flow(mj.Game.from_payoffs(np.zeros(1001))), "up to 1,000"),
        (lambda: normal_flow(GAME), "not a Game"),
        (lambda: normal_flow(TABLES), "`truth` and `perceived`"),
        (lambda: normal_flow(CYCLING), "best reply jumps"),
        (lambda: normal_flow(ASSESSMENT), "not affine"),
        (lambda: normal_flow(ASSESSMENT, transform=jnp.sin), "monotone"),
        (lambda: normal_flow(exogenous(lambda theta: dist.Normal(0.0, theta))), "variance"),
        (lambda: normal_flow(exogenous(lambda theta: dist.Laplace(theta, 1.0))), "not Laplace"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(mj.ModelError, match=message):
        call()


def exogenous(law):
    return mj.Model(truth=lambda a, p: law(1.0), perceived=lambda theta, a, p: law(theta), beliefs=mj.Interval(0.5, 2))
