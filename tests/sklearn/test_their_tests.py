"""scikit-learn's own MLP tests, from the installed package, with our classes in place of theirs."""

import subprocess
import sys

import pytest

# They read private attributes. test_same_results.py covers what they check.
LEFT_OUT = (
    "test_fit",
    "test_gradient",
    "test_learning_rate_warmstart",
    "test_adaptive_learning_rate",
    "test_n_iter_no_change",
    "test_n_iter_no_change_inf",
)

RUN = f"""
import sys, pytest, sklearn.neural_network as theirs, tightknit.sklearn as ours

class Swap:
    def pytest_collection_modifyitems(self, items):
        assert items[0].module.MLPClassifier is ours.MLPClassifier
        items[:] = [item for item in items if item.originalname not in {LEFT_OUT}]

theirs.MLPClassifier, theirs.MLPRegressor = ours.MLPClassifier, ours.MLPRegressor
arguments = ["-q", "-p", "no:cacheprovider", "--pyargs", "sklearn.neural_network.tests.test_mlp"]
sys.exit(pytest.main(arguments, [Swap()]))
"""


@pytest.mark.slow
def test_scikit_learns_own_tests_pass(tmp_path):
    done = subprocess.run([sys.executable, "-c", RUN], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert int(done.stdout.splitlines()[-1].split(" passed")[0]) >= 53
