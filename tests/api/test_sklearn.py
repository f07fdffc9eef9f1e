"""The scikit-learn estimators."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, PoissonRegressor
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import thetahat as th
from thetahat.sklearn import Classifier, Regressor

RNG = np.random.default_rng(0)
X = RNG.normal(size=(150, 3))
COUNTS = RNG.negative_binomial(1, 1 / (1 + np.exp(1 + 0.5 * X[:, 0])))
GRADE = np.array(["low", "mid", "high"])[np.digitize(X[:, 1] + RNG.logistic(size=150), [-0.7, 0.7])]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "estimator", [Regressor(), Regressor(th.Normal()), Classifier(), Classifier(th.Bernoulli())], ids=repr
)
def test_scikit_learns_own_checks(estimator):
    assert all(each["status"] != "failed" for each in check_estimator(estimator, on_fail=None))


def test_predictions_agree_in_a_pipeline():
    ours, theirs = (
        cross_val_predict(make_pipeline(StandardScaler(), each), X, COUNTS, cv=3)
        for each in (Regressor(th.Poisson()), PoissonRegressor(alpha=0, tol=1e-10, max_iter=1000))
    )
    assert_allclose(ours, theirs, rtol=1e-4)


@pytest.mark.parametrize("y", [GRADE, GRADE == "low"], ids=["three classes", "two"])
def test_chances_agree_with_logistic_regression(y):
    ours, theirs = Classifier(scoring="log_likelihood").fit(X, y), LogisticRegression(C=np.inf, tol=1e-10).fit(X, y)
    assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-5)
    assert ours.score(X, y) == pytest.approx(-log_loss(y, theirs.predict_proba(X)), rel=1e-5)


def test_ordered_classes_keep_scikit_learns_order():
    fitted = Classifier(th.Ordinal(levels=["low", "mid", "high"]), "~ x1").fit(X, GRADE)
    assert list(fitted.classes_) == ["high", "low", "mid"]
    assert list(fitted.predict([[0, -4, 0], [0, 4, 0]])) == ["low", "high"]


def test_the_log_likelihood_chooses_between_models_of_equal_means():
    search = GridSearchCV(Regressor(scoring="log_likelihood"), {"model": [th.Poisson(), th.NegativeBinomial()]}, cv=3)
    assert search.fit(X, COUNTS).best_estimator_.fit_.params["size"] < 3
    poisson = Regressor(th.Poisson(), scoring="log_likelihood").fit(X[:100], COUNTS[:100])
    wanted = stats.poisson.logpmf(COUNTS[100:], poisson.predict(X[100:])).mean()
    assert poisson.score(X[100:], COUNTS[100:]) == pytest.approx(wanted)


def test_a_frame_keeps_its_names_and_labels():
    table = pd.DataFrame({"body mass": X[:, 0], "grade": GRADE}, index=np.arange(150)[::-1])
    wanted = th.fit(th.Poisson(), "n ~ `body mass` + grade", data=table.assign(n=COUNTS)).predict()
    assert_allclose(Regressor(th.Poisson()).fit(table, pd.Series(COUNTS)).predict(table), wanted)
    assert len(Regressor(th.Poisson(), "~ grade").fit(table, COUNTS).fit_.params) == 3


def test_separated_classes_get_a_warning_and_predictions():
    with pytest.warns(ConvergenceWarning, match="ridge"):
        fitted = Classifier().fit(X, X[:, 0] > 0)
    assert fitted.score(X, X[:, 0] > 0) > 0.98
