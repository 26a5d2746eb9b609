"""However an array lies in memory, it gives the same bits."""

import numpy as np
import pytest
from cases import smooth_table
from scipy.sparse import csr_array

from tightknit import Classifier, Network, Objective, Regressor, minimize
from tightknit.sklearn import MLPClassifier, MLPRegressor

pytestmark = pytest.mark.filterwarnings("ignore:.*(constant|converged)")


def layouts(array, folder):
    read_only = array.copy()
    read_only.flags.writeable = False
    unaligned = np.zeros(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    unaligned[:] = array
    np.save(path := folder / f"{len(list(folder.iterdir()))}.npy", array)
    return {
        "read-only": read_only,
        "strided": np.repeat(array, 2, axis=-1)[..., ::2],
        "reversed": array[::-1].copy()[::-1],
        "Fortran": np.asfortranarray(array),
        "unaligned": unaligned,
        "swapped": array.astype(array.dtype.newbyteorder()),
        "mapped": np.load(path, mmap_mode="r"),
    }


def estimator(kind, **settings):
    def results(X, y, weights):
        y = y if "Regressor" in kind.__name__ else (y > 0).astype(y.dtype)
        model = kind(random_state=0, **settings).fit(X, y, weights)
        predict = getattr(model, "predict_proba", model.predict)
        return predict(X), predict(X[:3]), model.partial_fit(X, y).score(X, y)

    return results


def mathematics(X, y, weights):
    network = Network([4, 5, 1], "tanh")
    f, theta = Objective(network, X, y, sample_weight=weights), network.init(0)
    reached = minimize(f, theta, "adam", max_iter=2, seed=0).theta
    return network.forward(theta, X), f.gradient(theta), f.hessian(theta) @ theta, reached


WAYS_IN = {
    "Classifier": estimator(Classifier, hidden=(8,), epochs=2, n_members=2),
    "Regressor": estimator(Regressor, hidden=(8,), epochs=2, n_members=2),
    "MLPClassifier": estimator(MLPClassifier, max_iter=2),
    "MLPRegressor": estimator(MLPRegressor, max_iter=2),
    "mathematics": mathematics,
}


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("way", WAYS_IN)
def test_dense_arrays(way, dtype, tmp_path):
    X, y = smooth_table(60)
    arrays = [array.astype(dtype) for array in (X, y, 1 + abs(y))]
    expected, forms = WAYS_IN[way](*arrays), [layouts(array, tmp_path) for array in arrays]
    for name in forms[0]:
        given = [form[name] for form in forms]
        if name == "swapped" and dtype == np.float32:  # that is not float32, so it is widened
            for ours, theirs in zip(WAYS_IN[way](*given), expected, strict=True):
                np.testing.assert_allclose(ours, theirs, atol=1e-3)
            continue
        np.testing.assert_equal(WAYS_IN[way](*given), expected, name)
        np.testing.assert_equal(given, arrays)


@pytest.mark.slow
@pytest.mark.parametrize("way", WAYS_IN)
def test_the_parts_of_a_sparse_matrix(way, tmp_path):
    X, y = smooth_table(60)
    X = csr_array(X * (X > 0))
    expected = WAYS_IN[way](X, y, None)
    forms = [layouts(part, tmp_path) for part in (X.data, X.indices, X.indptr)]
    for name in forms[0].keys() - {"swapped"}:  # SciPy has no such matrices
        given = X.copy()
        given.data, given.indices, given.indptr = (form[name] for form in forms)
        np.testing.assert_equal(WAYS_IN[way](given, y, None), expected, name)
