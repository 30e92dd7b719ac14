"""Two posteriors that are known exactly, for every solver to find. This needs NumPy alone."""

import numpy as np

rng = np.random.default_rng(0)
PRECISION, ERRORS = rng.uniform(0.3, 3, 13), np.array([-0.5, -1, -3])
INVERSE = np.linalg.inv(np.diag(1 / PRECISION) + 1)
SIGNALS = rng.multivariate_normal(np.zeros(13), np.linalg.inv(INVERSE), 10_000)
INPUTS = 2 + rng.uniform(0, 2, 100_000)
OUTPUTS = INPUTS + rng.normal(size=len(INPUTS))


def effort_density(theta):
    return -((OUTPUTS - theta * INPUTS) ** 2).sum() / 2


def news_density(biases):
    gaps = SIGNALS - (np.pad(ERRORS, (0, 10)) + biases @ np.eye(13)[3:])
    return -((gaps @ INVERSE) * gaps).sum() / 2


_average, _free = SIGNALS.mean(0), INVERSE[3:, 3:]
# The log density, and the exact mean and standard deviation.
CASES = {
    "100,000 observations, 1 dimension": (
        effort_density,
        np.array([INPUTS @ OUTPUTS / (INPUTS @ INPUTS)]),
        (INPUTS @ INPUTS) ** -0.5,
    ),
    "10,000 observations, 10 dimensions": (
        news_density,
        _average[3:] - np.linalg.solve(_free, INVERSE[3:, :3] @ (ERRORS - _average[:3])),
        np.sqrt(np.diag(np.linalg.inv(_free)) / len(SIGNALS)),
    ),
}


def errors(name, mean, std):
    """Of the mean in standard deviations, and of the spread in proportion."""
    _, exact, spread = CASES[name]
    return np.abs((mean - exact) / spread).max(), np.abs(std / spread - 1).max()
