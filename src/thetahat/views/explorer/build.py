"""Puts scenes on a page."""

from __future__ import annotations

import json
from collections.abc import Sequence
from importlib.resources import files

from thetahat.estimation.fitted import Fitted
from thetahat.views.explorer.scene import Scene, scene_of
from thetahat.views.page import Page, asset


def explorer(fitted: Fitted, names: Sequence[str] = ()) -> Page:
    return page_of([scene_of(fitted, names)])


def page_of(scenes: Sequence[Scene]) -> Page:
    # With no "<" in it, a label cannot close the element that holds the data.
    data = json.dumps(scenes, allow_nan=False, separators=(",", ":")).replace("<", "\\u003c")
    plotly = (files("plotly") / "package_data" / "plotly.min.js").read_text("utf-8")
    scripts = "".join(f"<script>{code}</script>\n" for code in (plotly, *map(asset, _SCRIPTS)))
    body = f'{asset("explorer/explorer.html")}<script id="scenes" type="application/json">{data}</script>\n{scripts}'
    return Page.of("Likelihood explorer", body)


_SCRIPTS = ("explorer/panels.js", "explorer/controls.js")
