"""Each group's random effect, in order of size."""

from __future__ import annotations

import numpy as np
from matplotlib.axes import Axes
from scipy import special

from thetahat.estimation.fitted import Fitted
from thetahat.spec.errors import ModelError, unknown
from thetahat.views.plots.empirical import thinned
from thetahat.views.plots.style import BLUE, GREY, LEVEL, dots, finish, label_levels

_MOST_LABELLED = 40


def plot_groups(fitted: Fitted, ax: Axes, *names: str) -> None:
    """The names are of a grouping and of one of its effects. Either may be left out, for the first."""
    model, into = fitted.only("A plot of group effects")
    groupings = list(model.binding.arguments.latent.groupings)
    grouping = next((name for name in names if name in groupings), next(iter(groupings), None))
    columns, labels = model.group_effects(into(fitted.point), grouping)
    effects = list(columns)[::2]
    effect = next((name for name in names if name != grouping), effects[0])
    if effect not in effects:
        raise ModelError(unknown("grouping or effect", effect, [*groupings, *effects]))
    ranks = thinned(len(labels))
    order = np.argsort(columns[effect], kind="stable")[ranks]
    centres, reach = columns[effect][order], special.ndtri((1 + LEVEL) / 2) * columns[f"{effect}_sd"][order]
    labelled = len(labels) <= _MOST_LABELLED
    x, width = ranks + (not labelled), 1.5 if labelled else 0.6
    ax.axhline(0, color=GREY, linewidth=0.8)
    ax.vlines(x, centres - reach, centres + reach, color=BLUE, alpha=0.45, lw=width, label=f"{LEVEL:.0%} interval")
    ax.plot(x, centres, **dots(len(x)), label="likeliest effect")
    if labelled:
        label_levels(ax, [labels[place] for place in order])
    finish(ax, "Group effects", str(grouping) if labelled else f"{grouping}, by rank", f"{effect}, less the average")
