"""The methods of a `Fit` that draw it."""

from thetahat.estimation.fitted import Fitted


class Presenting:
    _fitted: Fitted
