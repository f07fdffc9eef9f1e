"""A check for a result that must be shown whether or not one applies."""

from thetahat.estimation.fitted import Fitted
from thetahat.inference.checking import DEFAULT_REPS, Checked, check
from thetahat.spec.errors import ThetahatError

_DEPENDENT_REPS = 199  # each refit of a series or a mixed model is slow


def check_or_reason(fitted: Fitted) -> Checked | str:
    dependent = fitted.objective.sampling.dependence
    try:
        return check(fitted, _DEPENDENT_REPS if dependent else DEFAULT_REPS, seed=fitted.seed)
    except ThetahatError as error:
        return f"The fit could not be checked: {error}"
