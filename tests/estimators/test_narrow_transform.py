"""`n_components` narrows a supervised model's learned features."""

import pickle

import numpy as np
import pytest
from cases import smooth_table
from sklearn.decomposition import PCA

from tightknit import Regressor

QUICK = {"hidden": (16,), "epochs": 5, "n_members": 2, "n_jobs": 1, "random_state": 0}
X, y = smooth_table()


def test_the_components_are_those_of_pca_and_change_no_prediction():
    wide, narrow = (Regressor(n_components=n, **QUICK).fit(X, y) for n in (None, 3))
    assert np.array_equal(wide.predict(X), narrow.predict(X))
    ours, theirs = narrow.transform(X), PCA(3).fit_transform(wide.transform(X))
    assert ours == pytest.approx(theirs * np.sign(np.sum(ours * theirs, axis=0)), abs=1e-3)
    assert narrow.get_feature_names_out().tolist() == ["regressor0", "regressor1", "regressor2"]
    assert np.array_equal(pickle.loads(pickle.dumps(narrow)).transform(X), ours)


@pytest.mark.slow
def test_later_training_never_keeps_stale_axes():
    model = Regressor(n_components=40, **QUICK).fit(X, y)
    assert not model.transform(X)[:, 32:].any()
    assert model.distill(X).transform(X).shape == (300, 40)
    model.set_params(warm_start=True, n_components=2).fit(X, -y)
    assert np.cov(model.transform(X).T)[0, 1] == pytest.approx(0, abs=1e-4)
    with pytest.raises(ValueError, match="Leave out n_components"):
        model.partial_fit(X, y)
    assert model.set_params(n_components=None).partial_fit(X, y).transform(X).shape == (300, 32)
