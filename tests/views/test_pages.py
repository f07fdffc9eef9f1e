"""The report and the explorer, in headless Chromium with no network."""

import shutil
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from pytest import approx
from scipy import stats

import thetahat as th
from thetahat.views.explorer.examples import worked_examples

MARKUP = """</script><img src=x onerror="document.title='ran'"><a href="#">a</a> & $\\x$"""
A4_LESS_MARGINS = 642  # 170 mm, in CSS pixels
RNG = np.random.default_rng(5)
X = RNG.uniform(0, 2, 50)
LIFE = RNG.weibull(1.5, 50) * np.exp(1 + 0.5 * X)
DATA = {"x": X, "t": np.minimum(LIFE, 6), "died": LIFE < 6, "life": LIFE, "w": RNG.integers(1, 4, 50)}
DATA |= {"label": RNG.choice(["a", "it's"], 50)}


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    with playwright.sync_playwright() as driver:
        found = [*map(shutil.which, ("chromium", "chromium-browser", "google-chrome")), driver.chromium.executable_path]
        program = next((path for path in found if path and Path(path).exists()), None)
        if program is None:
            pytest.skip("Chromium is not installed.")
        with driver.chromium.launch(executable_path=program) as launched:
            yield launched


@pytest.fixture
def opened(browser, tmp_path):
    """Opens HTML offline. Any console error, or any request for more, fails the test."""

    @contextmanager
    def opened(text, width=1300, **device):
        path, faults = tmp_path / "page.html", []
        path.write_text(text, "utf-8")
        with browser.new_context(offline=True, viewport={"width": width, "height": 800}, **device) as context:
            tab = context.new_page()
            tab.on("console", lambda message: message.type == "error" and faults.append(message.text))
            tab.on("pageerror", lambda error: faults.append(str(error)))
            tab.on("request", lambda sent: sent.url.startswith(("data:", path.as_uri())) or faults.append(sent.url))
            tab.goto(path.as_uri())
            yield tab
            assert tab.evaluate("document.documentElement.scrollWidth") <= width
        assert not faults

    return opened


@pytest.fixture(scope="module")
def examples():
    return worked_examples().html


def choose(tab, index):
    tab.select_option("#example", index=index)
    tab.wait_for_function("index => scene === scenes[index]", arg=index)


def readout(tab):
    return [tab.inner_text(f"#{name}-value") for name in ("relative", "loglik", "score")]


def values(tab):
    return [float(text) for text in tab.locator("#sliders output").all_inner_texts()]


def traces(tab, plot):
    return tab.evaluate("id => document.getElementById(id).data", plot)


def test_the_first_example_and_its_keyboard(opened, examples):
    five = np.array([29, 31, 32, 34, 34])
    with opened(examples) as tab:
        assert (values(tab), readout(tab)) == ([30.4], ["0.2019", "-11.910", "2.000"])
        tab.keyboard.press("Tab")
        tab.keyboard.press("Tab")
        for _ in range(6):
            tab.keyboard.press("ArrowRight")
        assert tab.get_by_role("slider", name="mu").get_attribute("aria-valuetext") == "31"
        assert readout(tab) == [f"{np.exp(-5 / 8):.4f}", f"{stats.norm.logpdf(five, 31, 2).sum():.3f}", "1.250"]
        curve, _, heights = traces(tab, "density")
        assert curve["y"] == approx(stats.norm.pdf(curve["x"], 31, 2), rel=1e-6)
        assert heights["y"] == approx(stats.norm.pdf(five[:4], 31, 2), rel=1e-6)
        assert heights["text"] == ["", "", "", "\N{MULTIPLICATION SIGN}2"]
        assert traces(tab, "votes")[0]["y"] == approx((five - 31) / 4)
        loglik, parabola, tangent, _ = traces(tab, "loglik")
        assert parabola["y"] == approx(loglik["y"])  # for a normal mean it is exact
        assert np.diff(tangent["y"]) / np.diff(tangent["x"]) == approx(1.25)
        likelihood, _, bound, _ = traces(tab, "variance")
        assert bound["y"] == approx(4 / np.array(bound["x"])) and likelihood["y"] == approx(bound["y"], rel=0.15)
        tab.get_by_role("button").click()
        assert (values(tab), readout(tab)[::2]) == ([32], ["1.0000", "0.000"])


def test_the_other_examples_on_a_phone(opened, examples):
    with opened(examples, width=390, is_mobile=True, has_touch=True) as tab:
        for index, estimate in ((1, [32, 3.6**0.5]), (2, [1.3 / 3, np.std([0.1, 0.4, 0.8])]), (4, [5 / 7]), (5, [4.2])):
            choose(tab, index)
            tab.get_by_role("button").click()
            assert values(tab) == approx(estimate, rel=1e-5) and readout(tab)[0] == "1.0000"
        assert readout(tab)[2] == f"{-5 / 4.2:.3f}"
        tab.get_by_role("slider", name="high").press("ArrowLeft")
        assert readout(tab) == ["0.0000", "\N{MINUS SIGN}∞", "none"]

        choose(tab, 3)
        assert not tab.get_by_role("button").is_visible()
        surface = traces(tab, "surface")[0]
        assert np.all(np.diff(np.array(surface["z"])[:, surface["x"].index(5)]) < 0)

        box, finger = tab.locator("#density").bounding_box(), tab.context.new_cdp_session(tab)
        for kind, rise in [("touchStart", 0), *(("touchMove", 20 * step) for step in range(1, 8)), ("touchEnd", None)]:
            points = [] if rise is None else [{"x": 200, "y": box["y"] + 120 - rise}]
            finger.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
        tab.wait_for_function("() => scrollY > 50", timeout=5000)

        tab.goto("data:text/html,elsewhere")
        for index, title, words in (
            (3, "One value: no maximum", "The single value"),
            (5, "Uniform: a boundary", "Five"),
        ):
            tab.go_back()
            tab.wait_for_function("index => scene === scenes[index]", arg=index)
            assert tab.input_value("#example") == title and tab.inner_text("#story").startswith(words)


@pytest.mark.parametrize("centre, spread", [(52_000, 9000), (299_792.458, 0.002), (1.064e-9, 1e-13)])
def test_large_and_tiny_units(opened, centre, spread):
    y = centre + spread * np.array([-1.3, -0.6, -0.1, 0.2, 0.7, 1.5])
    with opened(th.fit(th.Normal(), y).explore().html) as tab:
        stops = tab.evaluate(
            """() => scene.sliders[0].values.map((_, index) => {
              inputs[0].value = index;
              showReadings(currentView());
              return [inputs[0].nextElementSibling.textContent, element("score-value").textContent];
            })"""
        )
        mu, score = np.array(stops, float).T
        assert len(set(mu)) == len(mu) and mu[score == 0] == approx([y.mean()], abs=1e-3 * spread, rel=0)
        assert score == approx(6 * (y.mean() - mu) / y.var(), rel=1e-3, abs=1e-3 / spread)
        *labels, _ = tab.locator("#votes .xtick").all_text_contents()
        assert np.array(labels, float) == approx(y, abs=0.01 * spread, rel=0)


def test_a_regression_on_the_year_moves_along_its_ridge(opened):
    year = np.arange(1971.0, 2021)
    fit = th.fit(th.Normal(), "y ~ year", {"year": year, "y": X + 0.03 * year})
    with opened(fit.explore().html) as tab:
        tab.get_by_role("slider", name="mu.year").press("PageUp")
        intercept, slope = values(tab)
        loglik = stats.norm.logpdf(X + 0.03 * year, intercept + slope * year, fit.params["sigma"]).sum()
        assert float(readout(tab)[1]) == approx(loglik, abs=0.005) and 0.1 < float(readout(tab)[0]) < 0.95
        assert sum(height > 0.1 for height in traces(tab, "relative")[0]["y"]) > 10
        ridge = tab.locator("#surface .scatterlayer .js-line").bounding_box()
        assert min(ridge["width"], ridge["height"]) > 80
        votes, totals = traces(tab, "votes")
        assert len(votes["y"]) < 50 and sum(votes["y"]) + totals["y"][0] == approx(totals["y"][1])


def test_a_users_regression_with_censoring_and_weights(opened):
    fit = th.fit(th.Weibull(scale="~ x"), th.censored("t", event="died"), DATA, weights="w")
    with opened(fit.explore("scale.x", "shape").html) as tab:
        tab.get_by_role("slider", name="shape").press("PageUp")
        at = dict(fit.params) | dict(zip(("scale.x", "shape"), values(tab)))
        expected = fit.likelihood.loglik(at), fit.likelihood.score(at)[list(at).index("shape")]
        assert [float(text) for text in readout(tab)[1:]] == approx(expected, abs=6e-4, rel=5e-4)
        assert traces(tab, "density")[-1]["fill"] == "tozeroy" and traces(tab, "density")[-1]["x"][0] == 6
        assert "scale.Intercept" in tab.inner_text("#model")
        assert traces(tab, "variance")[0]["x"] == [50, 100, 200, 400]


def test_markup_stays_text(opened):
    fit = th.fit(th.Categorical(), MARKUP, {MARKUP: [MARKUP, "b", "b", "<b>c</b>", MARKUP, "b"]})
    for page in (fit.explore(), fit.report()):
        with opened(page.html) as tab:
            assert MARKUP in tab.inner_text("main") and tab.title() != "ran"
            assert tab.locator("main a, main b, img[src=x]").count() == 0
            if page.title == "Likelihood explorer":
                assert tab.text_content("#density .xtitle") == MARKUP
                assert "<b>c</b>" in tab.locator("#density .xtick").all_text_contents()


def test_the_explorer_runs_inside_a_notebook_cell(opened):
    with opened(th.fit(th.Normal(sigma=2), [29, 31, 32, 34, 34]).explore()._repr_html_()) as tab:
        cell = tab.frames[1]
        cell.get_by_role("button").click()
        assert readout(cell)[0] == "1.0000"


def test_every_number_of_a_report_shows_on_a_phone_and_on_paper(opened):
    name = "Systolic_blood_pressure_at_the_follow_up_visit_seated_in_mmHg"
    site = np.where(DATA["died"], "Regional teaching hospital, department of neurology", "Clinic")
    fit = th.fit(th.Normal(), f"y ~ site * {name}", {"y": 299_792.458 + LIFE / 1e4, "site": site, name: X})
    numbers = [cell for line in fit.summary().cells[1:] for cell in line[1:] if cell]
    with opened(fit.report().html) as tab:
        assert tab.evaluate("[...document.images].filter(image => image.naturalWidth && image.alt).length") == 8
        for media, width in (("screen", 390), ("screen", 768), ("screen", 900), ("print", A4_LESS_MARGINS)):
            tab.emulate_media(media=media)
            tab.set_viewport_size({"width": width, "height": 800})
            whole = tab.evaluate(
                """() => [...document.querySelectorAll("td, pre")].filter((cell) => {
                  const box = cell.getBoundingClientRect();
                  return box.width && box.left >= 0 && box.right <= innerWidth && cell.scrollWidth <= box.width + 1;
                }).map((cell) => cell.textContent).filter(Boolean)"""
            )
            assert whole[: len(numbers)] == numbers and whole[-1].startswith("import thetahat")
            assert tab.evaluate("document.documentElement.scrollWidth") <= width
