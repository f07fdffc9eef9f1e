"""Refits of many simulated or resampled data sets, a batch at a time."""

from collections import Counter
from collections.abc import Callable, Iterator
from numbers import Integral

import numpy as np

from thetahat.estimation.batch import Peaks, maximise_each
from thetahat.likelihood.objective import Objective
from thetahat.spec.errors import ModelError
from thetahat.spec.progress import batches
from thetahat.spec.types import Floats

MAX_REPLICATES = 10**7
_CELLS_PER_BATCH = 2**21
_MOST_PER_BATCH = 1000


def checked_count(reps: object, name: str = "reps", least: int = 2) -> int:
    if not isinstance(reps, Integral) or not least <= int(reps) <= MAX_REPLICATES:
        raise ModelError(f"{name} must be a whole number from {least} to {MAX_REPLICATES:,}, not {reps!r}.")
    return int(reps)


def own_stream(seed: int | None) -> np.random.Generator:
    """Not that of `default_rng(seed)`, which may have made a covariate, and would make a response that equals it."""
    return np.random.default_rng(seed).spawn(1)[0]


def affordable(objective: Objective, reps: int) -> int:
    """The default number of simulations for a p-value: fewer, but at least 99, where each refit is slow."""
    return reps if objective.work < 1e6 else 199 if objective.work < 5e6 else 99


def refits(
    original: Objective,
    make: Callable[[np.random.Generator, int], Objective],
    near: Floats | None,
    reps: int,
    seed: int | np.random.Generator | None,
    label: str,
    **options: bool,
) -> Iterator[Peaks]:
    """`make(rng, times)` gives a batch of data sets, each about as large as the original."""
    rng = np.random.default_rng(seed)
    cells = (original.weight[0] + original.space.size) * max(original.space.size, 1)
    for times in batches(
        checked_count(reps),
        int(np.clip(min(_CELLS_PER_BATCH // cells, 2e8 // original.work), 1, _MOST_PER_BATCH)),
        label,
    ):
        yield maximise_each(make(rng, times), near, **options)


def reasons(peaks: Peaks) -> Counter[str]:
    return Counter(getattr(error, "status", "bad_data") for error in peaks.failures.values())
