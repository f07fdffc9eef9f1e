"""Long work shows its progress to a person, and stops on Ctrl-C."""

import _thread
import io
import threading

import pytest

import thetahat as th
from thetahat.spec import progress


@pytest.mark.parametrize("terminal", [True, False])
def test_only_a_terminal_gets_a_progress_bar(terminal, monkeypatch):
    stream = io.StringIO()
    stream.isatty = lambda: terminal
    monkeypatch.setattr("sys.stderr", stream)
    monkeypatch.setattr(progress, "_QUIET_SECONDS", -1)
    th.fit(th.Gamma(), [1, 2, 4, 7]).bootstrap(3000)
    assert ("bootstrap" in stream.getvalue()) == terminal


def test_an_interrupt_stops_the_work_and_leaves_the_fit_usable():
    fit = th.fit(th.Weibull(), th.Weibull(shape=2, scale=1).rvs(500, seed=0))
    before = fit.bootstrap(50).estimates
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.05, _thread.interrupt_main).start()
        fit.bootstrap(2_000_000)
    assert fit.bootstrap(50).estimates.equals(before)
