"""Maximum likelihood estimation: the right maximum and honest uncertainty, with no starting values."""

from thetahat.api.fit import Fit
from thetahat.api.fitting import compare, fit, fit_groups, lr_test, maximize, study, table
from thetahat.api.likelihood import Likelihood
from thetahat.api.loading import load
from thetahat.api.results import Estimate
from thetahat.dependence.arima import ARIMA, ARMA
from thetahat.dependence.garch import GARCH
from thetahat.dependence.gaussian_field import GaussianField
from thetahat.dependence.hidden_markov import HiddenMarkov
from thetahat.dependence.mixed import Mixed
from thetahat.dependence.partial import ConditionalLogit, Cox
from thetahat.dependence.recursion import recursion
from thetahat.dependence.structural import LocalLevel, Structural
from thetahat.families.continuous.beta import Beta, BetaMean
from thetahat.families.continuous.box_cox_t import BoxCoxT
from thetahat.families.continuous.cauchy import Cauchy
from thetahat.families.continuous.dirichlet import Dirichlet
from thetahat.families.continuous.exponential import Exponential
from thetahat.families.continuous.gamma import Gamma, GammaMean
from thetahat.families.continuous.gen_gamma import GenGamma
from thetahat.families.continuous.gen_pareto import GenPareto
from thetahat.families.continuous.gev import GEV
from thetahat.families.continuous.gompertz import Gompertz
from thetahat.families.continuous.gumbel import Gumbel
from thetahat.families.continuous.inverse_gaussian import InverseGaussian
from thetahat.families.continuous.laplace import Laplace
from thetahat.families.continuous.logistic import Logistic
from thetahat.families.continuous.loglogistic import LogLogistic
from thetahat.families.continuous.lognormal import LogNormal
from thetahat.families.continuous.multivariate_normal import MultivariateNormal
from thetahat.families.continuous.normal import Normal
from thetahat.families.continuous.pareto import Pareto
from thetahat.families.continuous.skew_normal import SkewNormal
from thetahat.families.continuous.student_t import StudentT
from thetahat.families.continuous.triangular import Triangular
from thetahat.families.continuous.tweedie import Tweedie
from thetahat.families.continuous.uniform import Uniform
from thetahat.families.continuous.von_mises import VonMises
from thetahat.families.continuous.weibull import Weibull
from thetahat.families.curve import Curve
from thetahat.families.custom import family
from thetahat.families.discrete.bernoulli import Bernoulli
from thetahat.families.discrete.beta_binomial import BetaBinomial
from thetahat.families.discrete.binomial import Binomial
from thetahat.families.discrete.categorical import Categorical
from thetahat.families.discrete.geometric import Geometric
from thetahat.families.discrete.negative_binomial import NegativeBinomial
from thetahat.families.discrete.negative_binomial1 import NegativeBinomial1
from thetahat.families.discrete.ordinal import Ordinal
from thetahat.families.discrete.poisson import Poisson
from thetahat.families.family import Family
from thetahat.families.mixture import Mixture
from thetahat.families.scipy_bridge import from_scipy
from thetahat.families.wrappers import Shifted, Truncated, ZeroInflated
from thetahat.spec.censoring import censored
from thetahat.spec.domains import Between, Positive, Probability, Real
from thetahat.spec.errors import (
    ConvergenceError,
    DataError,
    EstimationError,
    ModelError,
    NoMLEError,
    NotIdentifiedError,
    ThetahatError,
)
from thetahat.spec.parameters import Linear, Param, Ridge

__version__ = "0.1.0"

__all__ = [
    "ARIMA",
    "ARMA",
    "GARCH",
    "GEV",
    "Bernoulli",
    "Beta",
    "BetaBinomial",
    "BetaMean",
    "Between",
    "Binomial",
    "BoxCoxT",
    "Categorical",
    "Cauchy",
    "ConditionalLogit",
    "ConvergenceError",
    "Cox",
    "Curve",
    "DataError",
    "Dirichlet",
    "Estimate",
    "EstimationError",
    "Exponential",
    "Family",
    "Fit",
    "Gamma",
    "GammaMean",
    "GaussianField",
    "GenGamma",
    "GenPareto",
    "Geometric",
    "Gompertz",
    "Gumbel",
    "HiddenMarkov",
    "InverseGaussian",
    "Laplace",
    "Likelihood",
    "Linear",
    "LocalLevel",
    "LogLogistic",
    "LogNormal",
    "Logistic",
    "Mixed",
    "Mixture",
    "ModelError",
    "MultivariateNormal",
    "NegativeBinomial",
    "NegativeBinomial1",
    "NoMLEError",
    "Normal",
    "NotIdentifiedError",
    "Ordinal",
    "Param",
    "Pareto",
    "Poisson",
    "Positive",
    "Probability",
    "Real",
    "Ridge",
    "Shifted",
    "SkewNormal",
    "Structural",
    "StudentT",
    "ThetahatError",
    "Triangular",
    "Truncated",
    "Tweedie",
    "Uniform",
    "VonMises",
    "Weibull",
    "ZeroInflated",
    "censored",
    "compare",
    "family",
    "fit",
    "fit_groups",
    "from_scipy",
    "load",
    "lr_test",
    "maximize",
    "recursion",
    "study",
    "table",
]
