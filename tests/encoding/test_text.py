"""Text is found by itself, learned from word by word, and works wherever other columns do."""

import io
import pickle
import tracemalloc
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import Ridge

import tightknit
from tightknit import Classifier, Files, Regressor
from tightknit.encoding.text import bag_of_words as text
from tightknit.encoding.text import stacking
from tightknit.tables.inference.words import RUNS, bags, kinds_of
from tightknit.tables.reading.training_table import training_table

FAST = {"preset": "fast", "random_state": 0, "n_jobs": 1}
ALPHABETS = {
    "latin": ("abcdefghijklmnop", " "),
    "list": ("abcdefghijklmnop", "|"),
    "cyrillic": ("бвгджзиклмнптфцч", " "),
    "hindi": (["कि", "खा", "गु", "घो", "चि", "छा", "जु", "झो", "टि", "ठा", "डु", "ढो"], " "),
    "chinese": ([chr(0x4E00 + 7 * i) for i in range(200)], ""),
    "thai": ("กขคงจฉชซญดตถทธนบ", ""),
}


def reviews(n_rows=1200, script="latin", seed=0):
    """The target is a number plus the effects of six words among sixty."""
    letters, gap = ALPHABETS[script]
    fixed, random = np.random.default_rng(99), np.random.default_rng(seed)
    words = np.array(["".join(fixed.choice(list(letters), 4)) for _ in range(60)])
    drawn, x = random.integers(60, size=(n_rows, 6)), random.normal(size=n_rows)
    y = fixed.normal(size=60)[drawn].sum(axis=1) + x
    return pd.DataFrame({"note": [gap.join(row) for row in words[drawn]], "x": x}), y


def terms_of(text):
    [bag] = bags([text])
    return dict(zip(bag.terms.tolist(), bag.matrix.data.tolist(), strict=True))


@pytest.fixture(scope="module")
def model():
    return Regressor(**FAST).fit(*reviews())


@pytest.mark.slow
@pytest.mark.parametrize("script", ALPHABETS)
def test_words_are_learned_in_any_script(script):
    model = Regressor(**FAST).fit(*reviews(script=script))
    assert model.columns_ == {"note": "text", "x": "number"}
    with warnings.catch_warnings(action="error"):
        score = model.score(*reviews(script=script, seed=1))
    assert score > 0.88 and model.scores_["r2"] == pytest.approx(score, abs=0.04)


def test_bags_count_what_scikit_learn_counts():
    texts = [*reviews(50)[0].note, "aa aa aa bb", "xyz uv"]
    [bag] = bags(texts)
    for kind, how in enumerate(
        [{}, {"ngram_range": (2, 2)}, {"analyzer": "char_wb", "ngram_range": (3, 4)}]
    ):
        theirs = CountVectorizer(**how).fit_transform(texts).astype(float)
        theirs.data = 1 + np.log(theirs.data)
        gram = (theirs @ theirs.T).toarray()
        ours = bag.matrix[:, kinds_of(bag.terms) == kind]
        assert_allclose(
            (ours @ ours.T).toarray(), gram / np.sqrt(np.outer(*[gram.diagonal()] * 2)), atol=1e-6
        )


def test_a_bag_ignores_case_spacing_and_neighbours():
    assert terms_of("Caf\u00e9  STRASSE\n") == terms_of("cafe\u0301 stra\u00dfe")
    [bag] = bags(["one two", "", "\0", "three four"])
    assert set(bag.terms[bag.matrix.toarray()[3] > 0].tolist()) == set(terms_of("three four"))
    words = [{t for t in terms_of(items) if t >> 30 != RUNS} for items in ("a|b c|d", "d|a|b c")]
    assert words[0] == words[1]


def test_the_hashes_are_those_that_stored_models_hold():
    assert sorted(terms_of("Hi 中")) == [
        748960575,
        877244973,
        2062192036,
        2318827026,
        2814305988,
        2816295468,
        3194341011,
    ]


NAMES = [
    first + last
    for first in ("Al", "Ber", "Chris", "Domini", "Eleonor")
    for last in ("a", "ine", "o", "us", "etta", "ard", "ian", "ie")
]


@pytest.mark.parametrize(
    ("cells", "kind"),
    [
        ([f"{a} {b}" for a, b in zip(NAMES, NAMES[::-1], strict=True)], "text"),
        (NAMES, "text"),
        ([f"{NAMES[n % 40]}|{NAMES[n // 7]}" for n in range(200)], "text"),
        ([f"{name} County" for name in NAMES] * 12, "category"),
        (
            [f"{['disk full', 'fan hot', 'link down'][n % 3]} on node {n}" for n in range(200)],
            "text",
        ),
        ([f"{n % 9},{n % 11},{n % 7}" for n in range(200)], "text"),
        ([f"{a}_{b}" for a, b in zip(NAMES, NAMES[::-1], strict=True)], "text"),
        ([a + b + c for a in "김이박최" for b in "민서지현" for c in "준우아윤"], "text"),
        ([name + " City" * (n % 3 == 0) for n, name in enumerate(NAMES)] * 3, "category"),
        ([f"https://cdn.example/img/{n * 2654435761 % 2**32:08x}.jpg" for n in range(200)], None),
        ([f"INV/{2020 + n % 4}/A{'BCD'[n % 3]}/{n}" for n in range(200)], None),
        ([f"Customer {n}" for n in range(200)], None),
        ([f"ORD-2024-{n:05}" for n in range(200)], None),
        ([f"{n * 2654435761 % 2**32:08x}-ab" for n in range(200)], None),
    ],
)
def test_text_is_told_from_labels_and_codes(cells, kind):
    with warnings.catch_warnings(action="ignore"):
        table, _ = training_table(pd.DataFrame({"a": cells, "x": np.sqrt(range(len(cells)))}))
    assert table.schema.by_name().get("a") == kind


@pytest.mark.parametrize("n_outputs", [1, 7])
def test_scores_are_those_of_ridge_without_the_rows_fold(n_outputs, monkeypatch):
    monkeypatch.setattr(stacking, "_TOLERANCE", 1e-5)
    random = np.random.default_rng(0)
    features = (random.normal(size=(80, 12)) / 3).astype(np.float32)
    codes, weights = random.integers(80, size=200), random.uniform(0.5, 2, 200)
    X, folds = features[codes], np.arange(200) % stacking.N_STACKING_FOLDS
    y = X @ random.normal(size=(12, n_outputs)) + 3 * random.normal(size=(200, n_outputs))
    expected = np.zeros((len(stacking._STRENGTHS), *y.shape))
    for scores, strength in zip(expected, stacking._STRENGTHS, strict=True):
        for held in (folds == fold for fold in set(folds)):
            ridge = Ridge(strength).fit(X[~held], y[~held], weights[~held])
            centre = np.average(y[~held], axis=0, weights=weights[~held])
            scores[held] = ridge.predict(X[held]).reshape(-1, n_outputs) - centre
    best = np.argmin(np.square(expected - y).sum(axis=2) @ weights)
    found = stacking.cross_fitted(sparse.csr_array(features), codes, y, weights, folds)
    assert best > 0
    assert_allclose(found.out_of_fold, expected[best], atol=2e-3)


def test_text_that_says_nothing_does_not_flatter():
    X, _ = reviews()
    y = X.x + np.random.default_rng(5).normal(size=len(X))
    assert Regressor(**FAST).fit(X, y).scores_["r2"] == pytest.approx(0.5, abs=0.06)


def test_a_class_of_one_row_is_no_obstacle():
    X, y = reviews(600)
    classes = np.where(np.arange(600) == 5, 2, y > np.median(y))
    assert Classifier(**FAST).fit(X, classes).score(X, classes) > 0.85


@pytest.mark.slow
def test_a_word_of_one_row_is_not_stored():
    X, y = reviews()
    X.loc[7, "note"] += " Zwxyq"
    Regressor(**FAST).fit(X, y).save(file := io.BytesIO())
    blocks = tightknit.load(io.BytesIO(file.getvalue()))._fitted.encoder.blocks
    held = [p.terms for b in blocks if isinstance(b, text.TextBlock) for p in b.projections[0]]
    assert len(held) == 4 and not set(np.concatenate(held).tolist()) & set(terms_of("Zwxyq"))
    assert b"Zwxyq" not in file.getvalue()


@pytest.mark.slow
def test_a_row_gets_the_same_answer_however_it_comes(model, tmp_path):
    X = reviews(30, seed=1)[0]
    X.loc[3, "note"], X.loc[4, "note"] = None, "?! \U0001f600"
    expected = model.predict(X)
    assert_allclose([model.predict(row)[0] for row in X.to_dict("records")], expected, atol=1e-4)
    X.to_csv(tmp_path / "t.csv", index=False)
    assert_allclose(model.predict(Files(tmp_path / "t.csv")), expected, atol=1e-6)
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X), expected)
    assert model.predict(X[:0]).shape == (0,)


def test_long_text_takes_no_more_memory(model):
    def peak(n_words):
        X = pd.DataFrame({"note": [f"{n} " + "abcd efgh " * n_words for n in range(20)], "x": 0.0})
        table = model._fitted.reader.read(X)
        tracemalloc.start()
        model.predict(table)
        found = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return found

    assert peak(100_000) < 1.5 * peak(1000)


@pytest.mark.slow
def test_rows_past_the_room_for_bags_are_scored_honestly(monkeypatch):
    monkeypatch.setattr(text, "_MOST_SCORED_ENTRIES", 30_000)
    monkeypatch.setattr(text, "_MOST_TOPIC_ENTRIES", 30_000)
    model = Regressor(**FAST).fit(*reviews())
    assert model.scores_["r2"] == pytest.approx(model.score(*reviews(seed=1)), abs=0.04)
    assert model.scores_["r2"] > 0.85


@pytest.mark.slow
@pytest.mark.parametrize("preset", ["plain", "fast"])
def test_text_alone_tells_classes(preset):
    (X, y), (X_new, y_new) = reviews(), reviews(seed=1)
    edges = np.quantile(y - X.x, [0.25, 0.5, 0.75])
    model = Classifier(**FAST | {"preset": preset}).fit(X[["note"]], np.digitize(y - X.x, edges))
    assert model.score(X_new[["note"]], np.digitize(y_new - X_new.x, edges)) > 0.65


@pytest.mark.slow
def test_text_is_streamed_resumed_and_reported(run, monkeypatch):
    monkeypatch.setattr("tightknit.runtime.budget.SAMPLE_ROWS", 1000)
    for name, (X, y) in {"t.csv": reviews(4000), "u.csv": reviews(seed=1)}.items():
        X.assign(y=y).to_csv(name, index=False)
    flags = "--target", "y", "--preset", "fast", "--max-memory", "1GB", "--checkpoint", "c"
    assert "text: 'note'" in run("train", "t.csv", *flags, "-o", "a", "--report", "r.html").err
    assert "resuming" in run("train", "t.csv", *flags, "-o", "b").err
    assert run("predict", "a", "u.csv").out == run("predict", "b", "u.csv").out
    assert tightknit.load("a").score(Files("u.csv"), "y") > 0.9
    assert (
        "--categorical 'note' or --drop 'note'" in run("export", "a", "-o", "m.onnx", status=2).err
    )


@pytest.mark.slow
def test_a_column_of_text_has_its_importance():
    X, y = reviews()
    _, rises = Regressor(**FAST).fit(X, y, assess=True)._held_out.importances()
    assert rises[0] > rises[1] > 0


@pytest.mark.slow
def test_a_warm_start_keeps_the_words_that_it_knew(model):
    warm = pickle.loads(pickle.dumps(model)).set_params(warm_start=True)
    assert warm.fit(*reviews(100, seed=2)).score(*reviews(seed=1)) > 0.88
    X, y = reviews(1500)
    overlapping = pd.concat([reviews()[0], X[:300].assign(note=reviews(300, seed=3)[0].note)])
    y = np.r_[reviews()[1], X.x[:300] + (reviews(300, seed=3)[1] - reviews(300, seed=3)[0].x)]
    warm.fit(overlapping, y)
    assert warm.scores_["r2"] == pytest.approx(warm.score(*reviews(seed=1)), abs=0.04)


@pytest.mark.slow
def test_partial_fit_learns_from_topics():
    model, rows = Regressor(**FAST), reviews()
    for _ in range(15):
        model.partial_fit(*rows)
    assert model.score(*reviews(seed=1)) > 0.6


def test_kinds_is_the_way_to_onnx(model, tmp_path):
    with pytest.raises(ValueError, match=r"reads 'note' as text.*kinds=\{'note': 'category'\}"):
        model.to_onnx(tmp_path / "m.onnx")
    assert not list(tmp_path.iterdir())
    Regressor(kinds={"note": "category"}, **FAST).fit(*reviews()).to_onnx(tmp_path / "m.onnx")
