"""Times a job beside its peers and words the result as a row of a Markdown table."""

import signal
import subprocess
import sys
import time
import tracemalloc
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

PATIENCE = 1.5  # a peer is stopped only when it has taken this many times what the target asks
LONGEST = 20.0  # or this many seconds
HEADER = (
    "| Job | thetahat | Fastest peer | Its time | Ratio | Target | Met | Log-likelihood |\n"
    "|---|--:|---|--:|--:|--:|---|---|"
)
CHECK_HEADER = "| Check | Measured | Limit | Met |\n|---|--:|--:|---|"


class Peer(NamedTuple):
    run: Callable[[], Any]
    loglik: Callable[[Any], float] | None = None  # from what `run` returned; not timed
    scale: float = 1.0  # how many times longer the whole job is than the part that `run` does


@dataclass
class Race:
    """`ours` is warm and the best of several runs. So is a peer, if a run takes it under a third of a second."""

    ours: Callable[[], Any]
    peers: Mapping[str, Peer] = field(default_factory=dict)
    target: float | None = None
    loglik: Callable[[Any], float] | None = lambda fit: fit.loglik
    wait: float = 8.0  # the seconds that every peer is given, whatever the target

    def row(self, name):
        self.ours()
        seconds, result = best_time(self.ours)
        limit = min(max(self.wait, PATIENCE * (self.target or 0) * seconds), LONGEST)
        outcomes = {label: outcome for label, peer in self.peers.items() if (outcome := _attempt(peer, limit))}
        if not outcomes:
            return f"| {name} | {duration(seconds)} | {'all failed' if self.peers else 'none'} | | | | | |"
        label, fastest = min(outcomes.items(), key=lambda item: item[1].seconds)
        more, ratio = "more than " * fastest.stopped, fastest.seconds / seconds
        target = f"{self.target:g}x" if self.target else ""
        met = "" if not self.target else "yes" if ratio >= self.target else "unknown" if fastest.stopped else "**no**"
        heights = [outcome.loglik for outcome in outcomes.values() if outcome.loglik is not None]
        verdict = _verdict(self.loglik(result), max(heights)) if heights else ""
        cells = [name, duration(seconds), label, more + duration(fastest.seconds), f"{more}{figure(ratio)}x"]
        return f"| {' | '.join([*cells, target, met, verdict])} |"


class Check(NamedTuple):
    """A measurement with a limit and no peer."""

    measured: float
    limit: float
    unit: str

    def row(self, name):
        met = "yes" if self.measured <= self.limit else "**no**"
        return f"| {name} | {figure(self.measured)}{self.unit} | {self.limit:g}{self.unit} | {met} |"


def best_time(run, budget=0.33, most=200):
    """The shortest time of as many runs as start within the budget, and the last result."""
    times = []
    while sum(times) < budget and len(times) < most:
        began = time.perf_counter()
        result = run()
        times.append(time.perf_counter() - began)
    return min(times), result


def in_new_process(code):
    """The number that the code prints."""
    return float(subprocess.run([sys.executable, "-c", code], check=True, capture_output=True).stdout)


def peak_bytes(run):
    """The most memory that Python and NumPy held at once for a warm run."""
    run()
    tracemalloc.start()
    run()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def figure(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def duration(seconds):
    return f"{figure(seconds * 1000)} ms" if seconds < 1 else f"{figure(seconds)} s"


class _Outcome(NamedTuple):
    seconds: float
    stopped: bool = False
    loglik: float | None = None


class _OutOfTime(BaseException):
    """Not an Exception, so that a peer's own handlers let it through."""


def _interrupt(*_):
    raise _OutOfTime


def _attempt(peer, limit):
    """None if the peer fails."""
    signal.signal(signal.SIGALRM, _interrupt)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            signal.setitimer(signal.ITIMER_REAL, limit)
            seconds, result = best_time(peer.run)
        except _OutOfTime:
            return _Outcome(limit * peer.scale, stopped=True)
        except Exception:
            return None
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
        return _Outcome(seconds * peer.scale, loglik=peer.loglik and peer.loglik(result))


def _verdict(ours, theirs):
    gap = ours - theirs
    if abs(gap) <= 1e-6 + 1e-11 * abs(ours):
        return "equal"
    return f"**lower by {-gap:.2g}**" if gap < 0 else f"higher by {gap:.2g}"
