from thetahat.api.likelihood import Likelihood
from thetahat.estimation.fitted import estimate


class Fit:
    def __init__(s, f):
        s._fitted = f
        s.params = dict(zip(f.names, f.values.tolist()))
        s.se = dict(zip(f.names, f.errors.tolist()))
        s.loglik = f.loglik
        s.status = f.status
        s.nobs = f.nobs
        s.bic = f.bic
        s.at_boundary = tuple(f.maximum.ends)
        s.likelihood = Likelihood._of(f.bindings)


def fit(model, y=None, data=None, *, weights=None, start=None, penalty=None, seed=0):
    l = model if isinstance(model, Likelihood) else Likelihood(model, y, data, weights=weights)
    return Fit(estimate(l._bindings, start, penalty, seed))
