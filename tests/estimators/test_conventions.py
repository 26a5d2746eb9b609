import numpy as np
import pytest
from cases import smooth_table
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from tightknit import Classifier, Regressor

REASON = "Repeated rows fall in other batches and folds than weighted ones, so the runs differ."
EXCUSED = {
    "check_sample_weight_equivalence_on_dense_data": REASON,
    "check_sample_weight_equivalence_on_sparse_data": REASON,
}
SMALL = {"hidden": 32, "n_members": 2, "epochs": 60}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@parametrize_with_checks(
    [Classifier(**SMALL), Regressor(**SMALL)], expected_failed_checks=lambda _: EXCUSED
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@parametrize_with_checks([Classifier(), Regressor()], expected_failed_checks=lambda _: EXCUSED)
def test_scikit_learns_checks_at_the_defaults(estimator, check):
    check(estimator)


@pytest.mark.slow
@pytest.mark.parametrize("kind", [Classifier, Regressor])
def test_a_pipeline_in_a_parallel_grid_search(kind):
    X, y = smooth_table()
    pipeline = make_pipeline(StandardScaler(), kind(preset="plain", random_state=0))
    grid = {f"{kind.__name__.lower()}__hidden": [(), (32,)]}
    search = GridSearchCV(pipeline, grid, n_jobs=2, cv=2, error_score="raise")
    search.fit(X, np.sign(X[:, 1] * X[:, 2]) if kind is Classifier else y)
    assert list(search.best_params_.values()) == [(32,)] and search.best_score_ > 0.85
