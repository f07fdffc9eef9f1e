"""The manual's examples run, its links lead somewhere, and its tables agree with the code."""

import re
from pathlib import Path

import matplotlib
import numpy as np
import pytest
from scipy import stats

import thetahat as th
from examples import SCALAR_FAMILIES, VALUES
from thetahat.engine.tracing import RULES
from thetahat.families.description import Params

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def text_of(page):
    return page.read_text(encoding="utf-8")


def examples_in(page):
    return list(re.finditer(r"^```python\n(.*?)^```", text_of(page), re.MULTILINE | re.DOTALL))


def prose_of(page):
    return re.sub(r"^```.*?^```", "", text_of(page), flags=re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", list(filter(examples_in, PAGES)), ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    matplotlib.use("agg")
    namespace = {"__name__": "__main__"}
    for example in examples_in(page):
        lines_before = "\n" * example.string.count("\n", 0, example.start(1))  # so that a traceback points at the page
        exec(compile(lines_before + example[1], page, "exec"), namespace)
    # Each estimate and interval in a quoted result is, to within its last digit, one that the examples printed.
    printed = np.array(re.findall(r"-?\d+\.?\d*", capsys.readouterr().out), float)
    quoted = " ".join(re.findall(r"^> (.*)", prose_of(page), re.MULTILINE)).replace(",", "")
    for result in re.findall(r"(\S+) \((\S+) to (\S+)\)", quoted):
        for text in result:
            assert abs(printed - float(text)).min() <= 10.0 ** -len(text.partition(".")[2]), result


def test_the_readme_shows_what_its_first_example_prints(capsys):
    readme = ROOT / "README.md"
    exec(examples_in(readme)[0][1], {})
    assert f"```text\n{capsys.readouterr().out}```" in text_of(readme)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!\w+:)([^)#\s]*)#?([^)\s]*)\)", prose_of(page)):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", prose_of(target), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("name", SCALAR_FAMILIES)
def test_the_table_of_families(name):
    row = re.search(
        rf"^\| {name}\((.*?)\) \|.*?\| (?:`(.*?)`|none) \|", text_of(ROOT / "docs/families.md"), re.MULTILINE
    )
    values, family = VALUES[name][0], getattr(th, name)
    assert row[1].split(", ") == [f"**{key}**" if key == family().main else key for key in values]
    if row[2] is None:
        assert family(**values).scipy_form(Params(values)) is None
        return
    theirs = eval(f"stats.{row[2]}", {"stats": stats, "exp": np.exp, **values})
    np.testing.assert_allclose(family(**values).ppf([0.1, 0.6, 0.9]), theirs.ppf([0.1, 0.6, 0.9]), rtol=1e-7)


def test_every_traceable_function_is_listed():
    listed = set(re.findall(r"`(\w+)`", text_of(ROOT / "docs/own-family.md")))
    assert {name for name in RULES if name != "constant" and not name.startswith("_")} <= listed
