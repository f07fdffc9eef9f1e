"""A check for a result that must be shown whether or not one applies."""

from thetahat.estimation.fitted import Fitted
from thetahat.inference.checking import Checked, check
from thetahat.spec.errors import ThetahatError


def check_or_reason(fitted: Fitted) -> Checked | str:
    try:
        return check(fitted, seed=fitted.seed)
    except ThetahatError as error:
        return f"The fit could not be checked: {error}"
