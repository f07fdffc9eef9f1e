"""The Python that made a fit."""

from thetahat.estimation.fitted import Fitted


def recipe(fitted: Fitted) -> str:
    if not fitted.bindings:
        return ""  # the function is the user's own code
    calls = [binding.call for binding in fitted.bindings]
    if len(calls) > 1:  # each has data of its own
        own = (call.replace(", data=data", f", data=data{index}") for index, call in enumerate(calls, 1))
        calls = [" + ".join(f"th.Likelihood({call})" for call in own)]
    return (
        "import thetahat as th\n\n"
        "# Undefined names stand for your own data and functions.\n"
        f"fit = th.fit({', '.join(filter(None, [*calls, fitted.options]))}){fitted.adjustments}\n"
        'fit.report("report.html")'
    )
