"""The modules that a plain fit does without. Each is loaded when one of its names is first used."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

_PACKAGES = {
    "estimation": "groups loaded many_parameters",
    "inference": """bias bootstrap checking comparison curves effects information intervals prediction predictions
        replicates residuals robust study targets""",
    "inference.answers": "means new_rows ratios survival",
    "inference.testing": "hypotheses nesting references terms",
    "views": "document report summary",
    "views.explorer": "build",
    "views.plots": "kinds",
}


class _Deferred:
    def __init__(self, module: str) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # tools such as doctest and Jupyter probe every global for these
            raise AttributeError(name)
        return getattr(import_module(self._module), name)


globals().update(
    (name, _Deferred(f"thetahat.{package}.{name}")) for package, names in _PACKAGES.items() for name in names.split()
)

if TYPE_CHECKING:
    from thetahat.estimation import groups, loaded, many_parameters
    from thetahat.inference import (
        bias,
        bootstrap,
        checking,
        comparison,
        curves,
        effects,
        information,
        intervals,
        prediction,
        predictions,
        replicates,
        residuals,
        robust,
        study,
        targets,
    )
    from thetahat.inference.answers import means, new_rows, ratios, survival
    from thetahat.inference.testing import hypotheses, nesting, references, terms
    from thetahat.views import document, report, summary
    from thetahat.views.explorer import build
    from thetahat.views.plots import kinds
