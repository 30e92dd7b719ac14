"""The same conditions as scalar code with Brent's method: in Python with SciPy, and compiled by Numba."""

import numba
import numpy as np
import quantecon.optimize
import scipy.optimize
from workload import LOWEST, NODES, TRUE_BELIEF


def solver(prepare, brent):
    @prepare
    def effort(wage, c):
        a, step = 1.0, 1.0
        while abs(step) >= 1e-8:
            step = (wage / c - a - a * a / 2) / (1 + a)
            a += step
        return a

    @prepare
    def gain_from_assessing(h, beta, c, k):
        return (beta - h * beta / 2) * beta / (c * (1 + effort(h * beta, c))) - k * h / (1 - h)

    @prepare
    def forecast_error(beta, c, k, d):
        h = brent(gain_from_assessing, 1e-9, 1 - 1e-9, (beta, c, k))
        return d + beta * effort(h * beta, c) - TRUE_BELIEF * effort(h * TRUE_BELIEF, c)

    @prepare
    def fill(row, c, k, d):
        count, last = 0, forecast_error(LOWEST, c, k, d)
        if last >= 0:
            row[0], count = LOWEST, 1
        for cell in range(len(NODES) - 1):
            error = forecast_error(NODES[cell + 1], c, k, d)
            if last * error < 0:
                row[count] = brent(forecast_error, NODES[cell], NODES[cell + 1], (c, k, d))
                count += 1
            last = error

    return fill


in_python = solver(lambda f: f, lambda f, low, high, args: scipy.optimize.brentq(f, low, high, args, 1e-12))
native_brent = quantecon.optimize.brentq
compiled = solver(
    numba.njit(fastmath=True), numba.njit(lambda f, low, high, args: native_brent(f, low, high, args, 1e-12).root)
)


def with_scipy(points):
    table = np.full((len(points["c"]), 3), np.nan)
    for row, *values in zip(table, *(points[name].tolist() for name in "ckd"), strict=True):
        in_python(row, *values)
    return table


@numba.njit(parallel=True)
def _in_parallel(c, k, d):
    table = np.full((len(c), 3), np.nan)
    for i in numba.prange(len(c)):
        compiled(table[i], c[i], k[i], d[i])
    return table


def with_numba(points):
    return _in_parallel(points["c"], points["k"], points["d"])
