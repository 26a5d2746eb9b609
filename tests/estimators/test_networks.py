"""`networks_` gives the members, from which the predictions follow as the manual says."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from cases import PENGUINS, assert_close, smooth_table
from scipy.special import softmax
from sklearn.exceptions import NotFittedError

import tightknit
from tightknit import Classifier, Network, Regressor

PLAIN = {"preset": "plain", "hidden": (8,), "epochs": 10, "random_state": 0}
pytestmark = pytest.mark.filterwarnings("ignore:The model is")


def mean_s(model, X):
    inputs = model.network_inputs(X)
    return np.mean([net.trace(theta, inputs)[-1].s for net, theta in model.networks_], axis=0)


def test_a_plain_classifier_is_its_network_on_the_encoded_table(tmp_path):
    X = pd.read_csv(PENGUINS)
    model = Classifier(**PLAIN).fit(X, X.pop("species"))
    model.save(tmp_path / "model")
    [(net, theta)], inputs = tightknit.load(tmp_path / "model").networks_, model.network_inputs(X)
    assert net == Network([inputs.shape[1], 8, 3], "relu", "softmax")
    assert_close(net.forward(theta, inputs), model.predict_proba(X), 1e-5)


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize("settings", [{}, {"hidden": ()}, {"n_members": 3, "bias": False}])
def test_a_plain_regressor_is_its_networks_mean_in_the_targets_units(settings, form):
    X, y = smooth_table()
    model = Regressor(**PLAIN | settings).fit(X := form(X), y := 100 + 7 * y)
    assert_close(y.mean() + y.std() * mean_s(model, X)[:, 0], model.predict(X), 1e-6)


def test_another_preset_adds_a_calibration():
    X, y = smooth_table()
    model = Classifier(hidden=(8,), solver="sgd", random_state=0).fit(X, np.digitize(y, [-1, 1]))
    s, readout = mean_s(model, X), model._fitted.readout
    assert len(model.networks_) == 5
    assert_close(softmax(readout.gain * s + readout.shifts, axis=1), model.predict_proba(X), 1e-5)


def test_numbers_are_scaled_by_their_median_and_interquartile_range():
    X, y = smooth_table(1000)
    inputs = Regressor(**PLAIN).fit(X := 5 + 3 * X, y).network_inputs(X)
    low, middle, high = np.quantile(X, [0.25, 0.5, 0.75], axis=0)
    assert_close(inputs, (X - middle) / (high - low), 0.02)


def test_changing_theta_leaves_the_model_alone():
    model = Regressor(precision="float64", **PLAIN).fit(*smooth_table())
    model.networks_[0][1][:] = 0
    assert model.networks_[0][1].any()


def test_other_members_are_refused_with_advice_that_works():
    (X, y), model = smooth_table(), Regressor(preset="fast", epochs=3, random_state=0)
    with pytest.raises(NotFittedError):
        _ = model.networks_
    assert not hasattr(model.fit(X, y), "networks_")
    for use in (lambda: model.networks_, lambda: model.network_inputs(X)):
        with pytest.raises(AttributeError, match="preset='plain'"):
            use()
    assert model.set_params(preset="plain").fit(X, y).networks_
