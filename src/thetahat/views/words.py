"""What a result means, for a reader who is no statistician."""

from __future__ import annotations

import re
from collections.abc import Sequence
from math import inf, isfinite
from os.path import commonprefix

from thetahat.estimation.fitted import Fitted
from thetahat.views.numbers import number
from thetahat.views.summary import ends_of_note

# By a name in the model, a parameter and its value: what the data show when the maximum lies there.
_LIMITS = {
    ("NegativeBinomial", "size", inf): "These counts vary no more than a Poisson's, so the fit is a Poisson",
    ("NegativeBinomial1", "phi", 0): "These counts vary no more than a Poisson's, so the fit is a Poisson",
    ("Gompertz", "shape", 0): "The hazard does not rise, so the fit is an exponential",
    ("StudentT", "df", inf): "These values have tails no heavier than a normal's, so the fit is a normal",
    ("SkewNormal", "shape", inf): "These values are as skewed as the family allows, so the fit is a half-normal",
    ("SkewNormal", "shape", -inf): "These values are as skewed as the family allows, so the fit is a half-normal",
    ("ZeroInflated", "zero", 0): "There are no more zeros than the family expects without extra ones",
    ("VonMises", "kappa", 0): "These angles favour no direction",
}


def boundaries(fitted: Fitted) -> list[str]:
    """A sentence for each estimate that lies on a boundary, after what that says of the data."""
    families, lines = re.findall(r"\w+(?=\()", fitted.model), list[str]()
    for name, value in ends_of_note(fitted).items():
        if isfinite(value):
            fact = f"estimate of {name} is {number(value, 12)}, on the boundary of what the model and the data allow."
        else:
            way, end = ("grows", "infinite") if value > 0 else ("falls", "minus infinity")
            fact = f"likelihood rises for as long as {name} {way}, and its estimate is {end}."
        meaning = next((_LIMITS[key] for family in families if (key := (family, name, value)) in _LIMITS), None)
        lines = [f"{meaning}.", *lines, f"The {fact}"] if meaning else [*lines, f"The {fact}"]
    return lines


def shortened(labels: Sequence[str], most: int) -> list[str]:
    """Labels cut to about `most` characters. Each keeps the place where it parts from the one most like it."""
    ordered, cut = sorted(set(labels)), {}
    for place, label in enumerate(ordered):
        neighbours = ordered[max(place - 1, 0) : place] + ordered[place + 1 : place + 2]
        shared = max((len(commonprefix([label, other])) for other in neighbours), default=0)  # noqa: RUF071
        head, tail = most // 3, most - most // 3 - 2
        start = min(max(label.rfind(" ", 0, shared) + 1, shared - tail // 2), len(label) - tail)
        text = label if len(label) <= most or shared < most - 3 else f"{label[:head]}…{label[start:]}"
        cut[label] = text if len(text) <= most else f"{text[: most - 1]}…"
    clash = len(set(cut.values())) < len(cut)
    return [f"{place}. " * clash + cut[label] for place, label in enumerate(labels, 1)]
