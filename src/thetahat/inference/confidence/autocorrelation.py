"""The variance of the total score, where rows that are near in time are correlated."""

from __future__ import annotations

import numpy as np

from thetahat.estimation.fitted import Fitted
from thetahat.inference.confidence.student import root_of
from thetahat.spec.types import Floats

_MOST_PERSISTENT = 0.97  # as Andrews and Monahan have it


def in_time_order(fitted: Fitted, scores: Floats | None = None) -> Floats:
    """The rows' scores, or these in their place. Rows that were left out stay as gaps."""
    model, into = fitted.only("A HAC covariance")
    if scores is None:
        scores = into.back(np.nan_to_num(np.concatenate(list(model.score_blocks(into(fitted.maximum.point))))))
        scores = scores * model.unit_weights()[:, None]
    binding, series = model.binding, np.zeros((model.binding.length, scores.shape[1]))
    series[np.arange(len(scores)) if binding.kept is None or len(scores) == binding.length else binding.kept] = scores
    return series


def newey_west(series: Floats, lags: int) -> Floats:
    """Bartlett's weights are what moving sums of lags + 1 rows give."""
    running = np.cumsum(np.pad(series, ((lags + 1, lags), (0, 0))), axis=0)
    windows = running[lags + 1 :] - running[: -lags - 1]
    return windows.T @ windows / (lags + 1)


def prewhitened(series: Floats, lags: int) -> Floats:
    """The same for the residuals of a vector autoregression, carried back through it (Andrews and Monahan, 1992).

    That restores what the weights shrink. Scores that add up to zero also lose a share (lags + 1) / n.
    """
    root = root_of(series.T @ series)
    sizes = np.linalg.norm(root, axis=1).clip(1e-300)
    white = series / sizes @ np.linalg.pinv(root.T / sizes)
    slopes = white[:-1].T @ white[1:]  # whose bias is -(1 + 3 slope) / n (Kendall, 1954)
    left, values, right = np.linalg.svd(slopes + (np.eye(len(slopes)) + 3 * slopes) / len(series))
    slopes = left * np.minimum(values, _MOST_PERSISTENT) @ right
    white[1:] -= white[:-1] @ slopes
    back = np.linalg.solve(np.eye(len(slopes)) - slopes, root.T)
    return back.T @ newey_west(white - white.mean(0), lags) @ back / max(1 - (lags + 1) / len(series), 1 / 3)
