"""Draws the pictures in docs/images. Run it as `python docs/build_images.py`; it needs Playwright and Chromium."""

import contextlib
import re
import shutil
import tempfile
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd
from playwright.sync_api import sync_playwright

import thetahat as th
from thetahat.data import NILE
from thetahat.views.explorer.examples import worked_examples

IMAGES = Path(__file__).resolve().with_name("images")


def strip(name, *plots):
    figure, axes = plt.subplots(1, len(plots), figsize=(4.2 * len(plots), 3.4), layout="constrained")
    for ax, (fit, *arguments) in zip(axes, plots):
        fit.plot(*arguments, ax=ax)
    figure.savefig(IMAGES / name, dpi=120)


def studies():
    """The guide's own code draws them."""
    page = Path(__file__).with_name("studies.md").read_text(encoding="utf-8")
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        exec("".join(re.findall(r"^```python\n(.*?)^```", page, re.MULTILINE | re.DOTALL)), {})
        for picture in Path().glob("*.png"):
            shutil.copy(picture, IMAGES)


def explorer():
    with sync_playwright() as driver, driver.chromium.launch(executable_path=shutil.which("chromium")) as browser:
        tab = browser.new_page(viewport={"width": 1400, "height": 800})
        tab.set_content(worked_examples().html)
        tab.select_option("#example", index=1)
        tab.wait_for_selector("#surface .contour")
        tab.screenshot(path=IMAGES / "explorer.png", full_page=True)


if __name__ == "__main__":
    bearings = pd.read_csv(Path(__file__).parents[1] / "tests" / "samples" / "bearings.csv")
    lives = th.fit(th.Weibull(), th.censored("hours", event="failed"), bearings)
    strip("readme.png", (lives, "fit"), (lives, "surface"), (lives, "profile", "shape"))

    nile = pd.read_csv(NILE).assign(after=lambda table: table["year"] > 1898)
    steady, step = th.fit(th.Gamma(), "volume", nile), th.fit(th.Normal(), "volume ~ after", nile)
    strip("nile.png", (steady, "residuals", "year"), (step, "residuals", "year"), (step, "qq"))
    studies()
    explorer()
