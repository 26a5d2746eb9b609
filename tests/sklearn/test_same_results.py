"""The drop-in beside scikit-learn's classes."""

import inspect
import io
import pickle

import numpy as np
import pytest
from cases import assert_close
from scipy import sparse
from sklearn import config_context, get_config, neural_network
from sklearn.utils import get_tags
from sklearn.utils.estimator_checks import parametrize_with_checks

from tightknit import sklearn as drop_in

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

_generator = np.random.default_rng(0)
X = _generator.normal(size=(130, 6)) * (_generator.random((130, 6)) < 0.6)
WEIGHTS = _generator.uniform(0.2, 3, len(X))
TASKS = {
    "binary": ("MLPClassifier", {}, np.where(X[:, 0] > 0, "yes", "no")),
    "classes": ("MLPClassifier", {}, X[:, :4].argmax(axis=1) * 3),
    "labels": ("MLPClassifier", {}, (X[:, :3] > 0).astype(int)),
    "real": ("MLPRegressor", {}, X[:, 0] * X[:, 1]),
    "reals": ("MLPRegressor", {}, X[:, :2] + X[:, 2:4]),
    "counts": ("MLPRegressor", {"loss": "poisson"}, _generator.poisson(np.exp(X[:, :2] / 2))),
}
RECORDS = "n_iter_", "t_", "loss_", "loss_curve_", "best_loss_", "validation_scores_"
tasks = pytest.mark.parametrize("task", TASKS)


def pair(task, **settings):
    name, own, y = TASKS[task]
    settings = {"hidden_layer_sizes": (9, 5), "max_iter": 8, "random_state": 0} | own | settings
    return getattr(drop_in, name)(**settings), getattr(neural_network, name)(**settings), y


def assert_same(ours, theirs, tolerance=1e-8):
    for mine, other in zip(
        ours.coefs_ + ours.intercepts_, theirs.coefs_ + theirs.intercepts_, strict=True
    ):
        assert mine.dtype == other.dtype
        assert_close(mine, other, tolerance)
    public = [{name for name in vars(mlp) if name.endswith("_")} for mlp in (ours, theirs)]
    assert public[0] == public[1]
    for name in public[0].intersection([*RECORDS, "best_validation_score_"]):
        mine, other = getattr(ours, name), getattr(theirs, name)
        assert mine == (None if other is None else pytest.approx(other, rel=tolerance)), name
    method = "predict_proba" if hasattr(theirs, "predict_proba") else "predict"
    assert_close(getattr(ours, method)(X), getattr(theirs, method)(X), tolerance)
    if method == "predict_proba":
        assert (ours.predict(X) == theirs.predict(X)).all()


@pytest.mark.slow
@tasks
@pytest.mark.parametrize("seed", range(24))
def test_short_runs_give_the_same_weights_curves_and_words(task, seed, capsys):
    generator = np.random.default_rng([seed, list(TASKS).index(task)])

    def pick(*choices):
        return choices[generator.integers(len(choices))]

    ours, theirs, y = pair(
        task,
        solver=("adam", "sgd")[seed % 2],
        learning_rate=("constant", "invscaling", "adaptive")[seed % 3],
        activation=("relu", "tanh", "logistic", "identity")[seed // 6],
        learning_rate_init=0.02,
        batch_size=pick("auto", 32, 50),
        alpha=pick(0, 1e-4, 0.5),
        momentum=pick(0, 0.9),
        nesterovs_momentum=pick(True, False),
        early_stopping=pick(True, False),
        shuffle=pick(True, True, False),
        tol=pick(1e-4, 0.05),
        n_iter_no_change=2,
        warm_start=True,
        verbose=True,
    )
    features, weights = (
        pick(np.asarray, sparse.csr_matrix, sparse.csc_array)(X),
        pick(None, WEIGHTS),
    )
    for _ in range(2):
        words = [
            (mlp.fit(features, y, weights), capsys.readouterr().out)[1] for mlp in (ours, theirs)
        ]
        assert_same(ours, theirs)
        assert words[0] == words[1]


@tasks
@pytest.mark.parametrize("solver", ["adam", "sgd"])
def test_partial_fit_goes_on_through_a_pickle_and_a_takeover(task, solver):
    ours, theirs, y = pair(task, solver=solver, learning_rate="invscaling", learning_rate_init=0.05)
    listed = np.arange(3) if task == "labels" else np.unique(y)
    classes = {"classes": listed} if hasattr(theirs, "predict_proba") else {}
    for rows in np.array_split(np.arange(len(X)), 6):
        theirs.partial_fit(X[rows], y[rows], **classes)
        ours = pickle.loads(pickle.dumps(ours.partial_fit(X[rows], y[rows], **classes)))
        assert_same(ours, theirs)
    adopted = drop_in.from_sklearn(theirs)
    assert_same(adopted, theirs, 1e-12)
    for _ in range(3):
        assert_same(adopted.partial_fit(X, y), theirs.partial_fit(X, y))


def named_in_pickle(mlp):
    names = set()

    class Noting(pickle.Unpickler):
        def find_class(self, module, name):
            names.add(f"{module}.{name}")
            return super().find_class(module, name)

    Noting(io.BytesIO(pickle.dumps(mlp))).load()
    return names


@tasks
@pytest.mark.parametrize("solver", ["adam", "sgd", "lbfgs"])
def test_a_pickle_names_nothing_that_a_later_release_may_move(task, solver):
    settings = {"warm_start": True, "early_stopping": True}
    ours, theirs, y = pair(task, solver=solver, random_state=np.random.RandomState(0), **settings)
    ours.fit(X, y).fit(X, y).predict(X)
    names = named_in_pickle(ours) | named_in_pickle(drop_in.from_sklearn(theirs.fit(X, y)))
    if solver != "lbfgs":
        names |= named_in_pickle(ours.set_params(early_stopping=False).partial_fit(X, y))
    others = {name for name in names if not name.startswith(("numpy.", "builtins."))}
    assert others == {"tightknit._blank"}
    assert ours.__reduce_ex__(5)[1] == (f"sklearn.{TASKS[task][0]}",)


@pytest.mark.slow
@tasks
def test_lbfgs_agrees_at_first_and_ends_as_low(task):
    ours, theirs, y = pair(task, solver="lbfgs", activation="tanh", alpha=0.5, max_iter=5)
    assert_same(ours.fit(X, y, WEIGHTS), theirs.fit(X, y, WEIGHTS))
    ends = [mlp.set_params(max_iter=500).fit(X, y).loss_ for mlp in (ours, theirs)]
    assert ends[0] < 1.02 * ends[1]


@pytest.mark.parametrize("solver", ["adam", "sgd", "lbfgs"])
def test_float32_gives_the_same_types(solver):
    ours, theirs, y = pair("classes", solver=solver, max_iter=3)
    assert_same(ours.fit(X.astype("f4"), y), theirs.fit(X.astype("f4"), y), 1e-4)
    for dtype in ("f4", "f8", "i2", "i8"):
        rows = X.astype(dtype)
        assert ours.predict_proba(rows).dtype == theirs.predict_proba(rows).dtype


@pytest.mark.parametrize(
    "settings",
    [
        {"solver": "sgd", "learning_rate": "adaptive", "tol": 1.0, "max_iter": 300},
        {"tol": 1.0, "n_iter_no_change": 5, "max_iter": 300},
        {"tol": 1e9, "n_iter_no_change": np.inf, "max_iter": 30},
    ],
)
def test_the_stop_rule_ends_a_run_at_the_same_epoch(settings):
    ours, theirs, y = pair("binary", **settings)
    assert_same(ours.fit(X, y), theirs.fit(X, y))
    assert ours.n_iter_ < 300


def test_one_hot_rows_give_the_same_weights():
    codes = np.random.default_rng(0).integers(60, size=2000)
    one_hot = np.eye(60)[codes] * (codes % 5 - 1.5)[:, None] * (codes > 2)[:, None]
    ours, theirs, _ = pair("real", early_stopping=True)
    for mine, other in zip(
        *(m.fit(one_hot, codes / 60).coefs_ for m in (ours, theirs)), strict=True
    ):
        assert_close(mine, other, 1e-8)


def test_later_targets_are_read_as_the_first_were():
    ours, theirs, y = pair("labels")
    for mlp in (ours, theirs):
        mlp.fit(X, y).partial_fit(X, y.argmax(axis=1))
    assert_same(ours, theirs)
    for mlp in pair("classes")[:2]:
        with pytest.raises(ValueError, match="not fitted with multilabel"):
            mlp.fit(X, y.argmax(axis=1)).partial_fit(X, y)
        labels, mlp.out_activation_ = mlp.predict(X), "identity"
        assert (mlp.predict(X) == labels).all()


@pytest.mark.skipif("sparse_interface" not in get_config(), reason="new in scikit-learn 1.9")
@pytest.mark.parametrize("interface", ["spmatrix", "sparray"])
def test_sparse_labels_come_back_in_the_configured_form(interface):
    ours, theirs, y = pair("labels")
    with config_context(sparse_interface=interface):
        mine, other = (mlp.fit(X, sparse.csr_array(y)).predict(X) for mlp in (ours, theirs))
    assert type(mine) is type(other) and (mine != other).nnz == 0


def test_weights_can_be_edited_and_replaced():
    ours, theirs, y = pair("real")
    for mlp in (ours, theirs):
        mlp.fit(X, y).predict(X)
        mlp.coefs_[0][:3] = 0
        mlp.intercepts_ = [bias + 1 for bias in mlp.intercepts_]
    assert_same(ours, theirs)
    held = ours.coefs_[1]
    assert_same(ours.partial_fit(X, y), theirs.partial_fit(X, y))
    assert held is ours.coefs_[1]
    ours.coefs_[1] = held[:4]
    with pytest.raises(ValueError, match="do not make a network"):
        ours.predict(X)


@pytest.mark.parametrize("task", ["binary", "real"])
def test_signatures_and_tags_are_the_same(task):
    ours, theirs, _ = pair(task)
    assert repr(ours) == repr(theirs) and get_tags(ours) == get_tags(theirs)
    for name in ("__init__", "fit", "partial_fit", "predict"):
        mine, other = (inspect.signature(getattr(m, name)).parameters for m in (ours, theirs))
        assert [(p.name, p.kind, p.default) for p in mine.values()] == [
            (p.name, p.kind, p.default) for p in other.values()
        ]


@pytest.mark.parametrize(
    "value", [-1, 0, 0.5, 1, 2.5, True, None, "x", np.inf, np.nan, (3, 0)], ids=repr
)
def test_the_same_settings_are_refused_with_the_same_types(value):
    def outcome(mlp, name):
        try:
            mlp.set_params(**{name: value}).fit(X[:20], y[:20])
        except Exception as error:
            return isinstance(error, ValueError), isinstance(error, TypeError)
        return None

    for name in drop_in.MLPRegressor().get_params():
        ours, theirs, y = pair("real", max_iter=1)
        if (name, value) != ("hidden_layer_sizes", True):  # NumPy refuses it as a size
            assert outcome(ours, name) == outcome(theirs, name), name


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@parametrize_with_checks(
    [drop_in.MLPClassifier(max_iter=100), drop_in.MLPRegressor(max_iter=100)],
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)
