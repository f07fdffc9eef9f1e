"""Each stated limit refuses with a clear error, in a process whose memory and processor time are capped."""

import os
import re
import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces a cap on memory")

CAPPED = """
import resource
resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
resource.setrlimit(resource.RLIMIT_CPU, (20, 20))

from functools import reduce

import numpy as np
import thetahat as th

rng = np.random.default_rng(0)
y = rng.normal(size=100_000)

def polynomial(size):
    names = ", ".join(f"b{index}" for index in range(size))
    return eval(f"lambda x, *, {names}: sum(b * x**power for power, b in enumerate([{names}]))")

def nested(depth):
    def mean(x, *, a, b):
        for _ in range(depth):
            x = np.tanh(a * x + b)
        return x
    return mean

def entangled(size):
    names = ", ".join(f"b{index}" for index in range(size))
    step = "lambda value, b: np.tanh(value * b)"
    return eval(f"lambda x, *, {names}: reduce({step}, [{names}] * 10, x)")

def labels(count):
    return (np.arange(len(y)) % count).astype(str)

try:
    CALL
except (th.ModelError, th.DataError) as error:
    print(error)
"""

LIMITS = {
    "parameters": ("th.fit(th.Normal(mu=polynomial(100)), y, data={'x': y})", "101 parameters.*limit is 100"),
    "parameters by the thousand": ("th.fit(th.Normal(mu=polynomial(5000)), y, data={'x': y})", "limit is 100"),
    "graph": ("th.fit(th.Normal(mu=nested(100_000)), y, data={'x': y})", "200,000 operations"),
    "graph of derivatives": ("th.fit(th.Normal(mu=entangled(90)), y, data={'x': y})", "200,000 operations"),
    "factor levels": (
        "th.fit(th.Normal(), 'y ~ person', data={'y': y, 'person': labels(50_000)})",
        "person.*50,000 levels.*at most 5,000",
    ),
    "crossed levels": (
        "th.fit(th.Normal(), 'y ~ a:b', data={'y': y, 'a': labels(300), 'b': labels(301)})",
        "90,300 levels.*at most 5,000",
    ),
    "response levels": ("th.fit(th.Categorical(), labels(50_000))", "50,000 levels.*at most 100"),
    "hidden states": ("th.fit(th.HiddenMarkov(th.Normal(), k=10**9), y)", "from 2 to 8"),
    "components": ("th.fit(th.Mixture(th.Normal(), k=10**9), y)", "from 2 to 20"),
    "lags": ("th.fit(th.ARMA(10**9, 1), y)", "from 0 to 12"),
    "field size": (
        "th.fit(th.GaussianField(coords=['a', 'b']), y, data={'a': rng.random(len(y)), 'b': rng.random(len(y))})",
        "at most 5,000 places, not 100,000",
    ),
    "replicates": ("th.fit(th.Normal(), y).bootstrap(10**12)", "10,000,000"),
    "profile points": ("th.fit(th.Normal(), y).profile('mu', 'sigma', points=10**6)", "at most 250,000 points"),
    "covariance of a function": (
        "th.maximize(lambda w: -(w @ w), {'w': np.zeros(5001)}).cov",
        "at most 5,000 parameters",
    ),
}


def output_of(script):
    # Each thread has buffers of its own, which would make the cap depend on the number of cores.
    threads = dict.fromkeys(("OPENBLAS_NUM_THREADS", "THETAHAT_THREADS"), "1")
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, env=os.environ | threads)
    assert done.returncode == 0, done.stderr[-2000:]
    return done.stdout


@pytest.mark.parametrize("limit", LIMITS)
def test_a_limit_refuses_within_the_caps(limit):
    call, message = LIMITS[limit]
    assert re.search(message, output_of(CAPPED.replace("CALL", call)))


MANY_MODELS = """
import resource
from pathlib import Path

import numpy as np
import thetahat as th

y = np.random.default_rng(0).uniform(0.5, 1.5, 30)

def model(steps):
    def log_density(y, *, rate: th.Positive):
        value = y
        for step in steps:
            value = np.sqrt(value) if step == "1" else value + y
        return np.log(rate) - rate * value
    return th.family(log_density)

for index in range(1401):
    th.fit(model(f"{index:011b}"), y)
    if index % 700 == 0:
        print(int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() / 2**20)
"""


def test_memory_levels_off_once_the_caches_are_full():
    _, full, later = map(float, output_of(MANY_MODELS).split())
    assert later - full < 15  # megabytes; keeping each kernel would take hundreds


ON_A_SMALL_STACK = """
import threading

import numpy as np
import thetahat as th

def mean(x, *, a, b):
    for _ in range(1000):
        x = x + 0.001 * np.sin(a * x + b)
    return x

def run():
    x = np.linspace(0, 1, 200)
    likelihood = th.Likelihood(th.Normal(mu=mean, sigma=1), mean(x, a=1, b=2), data={"x": x})
    slope = (mean(x, a=1 + 1e-5, b=2) - mean(x, a=1 - 1e-5, b=2)) / 2e-5
    print(likelihood.observed_information({"a": 1, "b": 2})[0, 0] / (slope @ slope))

threading.stack_size(2**19)
threading.Thread(target=run).start()
"""


def test_a_large_kernel_runs_on_a_small_stack():
    assert float(output_of(ON_A_SMALL_STACK)) == pytest.approx(1, rel=1e-6)
