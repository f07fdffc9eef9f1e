"""The worked examples that the explorer opens on."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from thetahat.estimation.estimate import estimate
from thetahat.families.continuous.normal import Normal
from thetahat.families.continuous.uniform import Uniform
from thetahat.families.discrete.bernoulli import Bernoulli
from thetahat.families.family import Family
from thetahat.likelihood.assembly import single
from thetahat.model.binding import bind
from thetahat.views.explorer.build import page_of
from thetahat.views.explorer.scene import Scene, scene_of, scene_without_maximum
from thetahat.views.page import Page

_FIVE = [29, 31, 32, 34, 34]


def _fitted(family: Family, y: Sequence[float], spans: list[tuple[float, float]], start: list[float]) -> Scene:
    scene = scene_of(estimate(single(bind(family, y))), spans=spans)
    nearest = [int(abs(np.array(slider["values"]) - value).argmin()) for slider, value in zip(scene["sliders"], start)]
    return scene | {"start": nearest}


def worked_examples() -> Page:
    examples = [
        (
            "Five values, spread known",
            "29, 31, 32, 34 and 34 come from a normal distribution with sigma = 2. Slide mu until the votes cancel: "
            "the likelihood is highest there.",
            _fitted(Normal(sigma=2), _FIVE, [(26, 38)], [30.4]),
        ),
        (
            "Five values, spread free",
            "The same five values, with sigma estimated too. A narrow curve rewards the values near its centre and "
            "punishes the rest, so the surface has one peak.",
            _fitted(Normal(), _FIVE, [(28, 36), (0.7, 5)], [30.4, 2]),
        ),
        (
            "Three values",
            "0.1, 0.4 and 0.8. With so few values the peak is broad and lopsided in sigma, and the parabola is a poor "
            "stand-in for it.",
            _fitted(Normal(), [0.1, 0.4, 0.8], [(-0.4, 1.3), (0.06, 0.9)], [0.2, 0.4]),
        ),
        (
            "One value: no maximum",
            "The single value 5. Put mu on it and shrink sigma: the likelihood climbs for ever, "
            "so there is no estimate.",
            scene_without_maximum(bind(Normal(), [5]), [(3, 7), (0.05, 2)]),
        ),
        (
            "Five heads in seven",
            "Each head votes for a larger p and each tail for a smaller one. They cancel at five sevenths.",
            _fitted(Bernoulli(), [1, 1, 1, 1, 1, 0, 0], [(0, 1)], [0.5]),
        ),
        (
            "Uniform: a boundary",
            "Five values from Uniform(0, high). Every one votes for a smaller high, until it would leave the largest "
            "outside. The maximum is on that boundary, where the score is not zero.",
            _fitted(Uniform(low=0), [0.9, 1.7, 2.4, 3.1, 4.2], [(2, 10)], [5]),
        ),
    ]
    return page_of([scene | {"title": title, "story": story} for title, story, scene in examples])
