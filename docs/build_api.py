"""Writes docs/api.md from the docstrings. Run it as `python docs/build_api.py`."""

import inspect
import re
from functools import cached_property
from pathlib import Path

import thetahat as th
from thetahat.api.results import Bootstrap, Check
from thetahat.api.tables import Comparison, Study
from thetahat.families.family import REGISTRY
from thetahat.families.specification import Specification
from thetahat.inference.testing.references import Test
from thetahat.views.page import Page

TARGET = Path(__file__).with_name("api.md")
INTRODUCTION = """\
# API reference

Every name here is reached as `th.NAME` after `import thetahat as th`, or is the type of a result.
`python docs/build_api.py` writes this page from the docstrings.
"""
RESULTS = (Bootstrap, Check, Comparison, Study, Test, Page)
# A family's other methods are for the engine.
DISTRIBUTION_METHODS = ("logpdf", "pdf", "cdf", "sf", "logcdf", "logsf", "ppf", "mean", "var", "rvs", "to_scipy")


def signature(name, function):
    parameters = [
        each.replace(annotation=each.empty)
        for each in inspect.signature(function).parameters.values()
        if each.name != "self" and not each.name.startswith("_")
    ]
    return f"{name}{inspect.Signature(parameters)}"


def constructor(kind):
    if kind in (*RESULTS, th.Fit, th.Estimate):
        return ""
    # A __new__ only picks a subclass, and hides the arguments.
    return f"`{signature(kind.__name__, kind.__init__ if '__new__' in vars(kind) else kind)}`"


def text(thing):
    """The docstring as Markdown, in which an indented example is fenced."""
    written = inspect.cleandoc(thing.__doc__ or "")
    return re.sub(
        r"(?<=\n\n)(?:    .*\n*)+", lambda found: f"```text\n{inspect.cleandoc(chr(10) + found[0])}\n```\n\n", written
    ).strip()


def one_line(thing):
    return " ".join((thing.__doc__ or "").split()).replace("|", r"\|")


def members(kind, only=None):
    """A table of what the class and its bases in this package define."""
    rows = {}
    for base in kind.__mro__:
        for name, member in vars(base).items() if base.__module__.startswith("thetahat") else ():
            if name.startswith("_") or (only and name not in only):
                continue
            if isinstance(member, (property, cached_property)):
                rows.setdefault(name, f"| `{name}` | {one_line(member)} |")
            elif inspect.isfunction(member):
                rows.setdefault(name, f"| `{signature(name, member)}` | {one_line(member)} |")
    return "\n".join(["| Member | Meaning |", "|---|---|", *rows.values()]) if rows else ""


def listed(title, things):
    rows = [f"| `{name}` | {one_line(thing)} |" for name, thing in things.items()]
    return [f"## {title}", "\n".join(["| Name | Meaning |", "|---|---|", *rows])]


def reference():
    public = {name: thing for name, thing in sorted(vars(th).items()) if name[0] != "_" and not inspect.ismodule(thing)}
    classes = {name: thing for name, thing in public.items() if inspect.isclass(thing)}
    errors = {name: kind for name, kind in classes.items() if issubclass(kind, Exception)}
    families = {name: kind for name, kind in classes.items() if name in REGISTRY}
    models = {
        n: kind for n, kind in classes.items() if issubclass(kind, Specification) and n not in (*families, "Family")
    }
    others = {name: kind for name, kind in classes.items() if name not in (*errors, *families, *models, "Family")}

    parts = [INTRODUCTION.strip(), "## Functions"]
    for name, function in public.items():
        if inspect.isfunction(function):
            parts += [f"### {name}", f"`{signature(name, function)}`", text(function)]
    parts.append("## Classes")
    for name, kind in (others | {kind.__name__: kind for kind in RESULTS}).items():
        parts += [f"### {name}", constructor(kind), text(kind), members(kind)]
    parts += listed("Families", families)
    parts += ["### Family", text(th.Family), members(th.Family, DISTRIBUTION_METHODS), "## Models built from families"]
    for name, kind in models.items():
        parts += [f"### {name}", constructor(kind), text(kind)]
    domains = {name: thing.__metadata__[0] for name, thing in public.items() if hasattr(thing, "__metadata__")}
    parts += ["## Domains", "\n".join(f"- `{name}`: {domain}" for name, domain in domains.items())]
    return "\n\n".join(filter(None, parts + listed("Errors", errors))) + "\n"


if __name__ == "__main__":
    TARGET.write_text(reference(), "utf-8")
