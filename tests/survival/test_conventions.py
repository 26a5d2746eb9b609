"""scikit-learn's conventions, as far as a y of two columns allows."""

import numpy as np
import pytest
from lifetimes import QUICK, lifetimes
from sklearn.model_selection import GridSearchCV
from sklearn.utils.estimator_checks import parametrize_with_checks
from sksurv.metrics import concordance_index_censored
from sksurv.util import Surv

from tightknit import SurvivalRegressor


def test_a_grid_search():
    X, y = lifetimes()
    by_age = concordance_index_censored(y.died, y.days, X.age)[0]
    y = Surv.from_dataframe("died", "days", y)
    search = GridSearchCV(SurvivalRegressor(**QUICK), {"hidden": [(), (16,)]}, cv=2)
    assert search.set_params(error_score="raise").fit(X, y).best_score_ > by_age - 0.02


class FromOneColumn(SurvivalRegressor):
    """Makes two columns of the one that scikit-learn's checks give."""

    def fit(self, X, y=None, sample_weight=None):
        return super().fit(X, self._paired(y), sample_weight)

    def score(self, X, y, sample_weight=None):
        return super().score(X, self._paired(y), sample_weight)

    def _paired(self, y):
        if y is None or not np.size(y := np.asarray(y)):
            return y
        durations = 1 + np.abs(y.reshape(len(y), -1)[:, 0].astype(float))
        return np.column_stack([durations, np.arange(len(y)) % 4 < 3])


REASON = "Repeated rows fall in other batches and folds than weighted ones, so the runs differ."
EXCUSED = {
    f"check_sample_weight_equivalence_on_{kind}_data": REASON for kind in ("dense", "sparse")
}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@parametrize_with_checks(
    [FromOneColumn(hidden=32, n_members=2, epochs=5, n_jobs=1)],
    expected_failed_checks=lambda _: EXCUSED,
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)
