"""The posteriors by the `particles` package. It needs NumPy 1, so run this in an environment of its own."""

import time

import numpy as np
import particles
from particles import distributions, smc_samplers
from regressions import CASES, errors

for name, (density, mean, _) in CASES.items():

    class Bridge(smc_samplers.TemperingBridge):
        def logtarget(self, theta, density=density, dim=mean.size):
            return self.prior.logpdf(theta) + np.array([density(point) for point in theta["x"].reshape(-1, dim)])

    wide = (
        distributions.MvNormal(scale=3.0, cov=np.eye(mean.size)) if mean.size > 1 else distributions.Normal(scale=3.0)
    )
    prior = distributions.StructDist({"x": wide})
    for _ in range(2):  # The first run compiles.
        np.random.seed(0)
        start, method = time.perf_counter(), smc_samplers.AdaptiveTempering(Bridge(base_dist=prior), len_chain=10)
        (run := particles.SMC(fk=method, N=40)).run()
    draws, seconds = run.X.theta["x"].reshape(-1, mean.size), time.perf_counter() - start
    centre = run.W @ draws
    print(f"{name}: {seconds:.1f} s, errors", np.round(errors(name, centre, np.sqrt(run.W @ (draws - centre) ** 2)), 3))
