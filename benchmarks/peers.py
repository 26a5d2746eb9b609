"""Other libraries' models at their default settings, on one thread, over a data frame."""

import pandas as pd
from sklearn.compose import (
    TransformedTargetRegressor,
    make_column_selector,
    make_column_transformer,
)
from sklearn.impute import SimpleImputer
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from suite import Split


def _typed(split: Split, fill_numbers: bool, fill_text: bool) -> FunctionTransformer:
    """Text becomes categories. A gap may become the median, or a category of its own."""
    text = split.X.select_dtypes(exclude="number")
    fills = dict.fromkeys(text if fill_text else (), "missing")
    fills |= split.X.median(numeric_only=True).to_dict() if fill_numbers else {}
    kinds = {name: pd.CategoricalDtype(text.fillna(fills)[name].dropna().unique()) for name in text}
    return FunctionTransformer(lambda X: X.fillna(fills).astype(kinds))


def lightgbm(split: Split, seed: int) -> object:
    from lightgbm import LGBMClassifier, LGBMRegressor

    kind = LGBMRegressor if split.is_regression else LGBMClassifier
    return make_pipeline(_typed(split, False, False), kind(n_jobs=1, random_state=seed, verbose=-1))


def catboost(split: Split, seed: int) -> object:
    from catboost import CatBoostClassifier, CatBoostRegressor

    text = tuple(split.X.select_dtypes(exclude="number"))
    options = {"cat_features": text, "thread_count": 1, "random_seed": seed, "verbose": False}
    if not split.is_regression and len(set(split.y)) > 2:
        options["one_hot_max_size"] = 255
    kind = CatBoostRegressor if split.is_regression else CatBoostClassifier
    return make_pipeline(_typed(split, False, True), kind(allow_writing_files=False, **options))


def realmlp(split: Split, seed: int) -> object:
    from pytabkit import RealMLP_TD_Classifier, RealMLP_TD_Regressor

    kind = RealMLP_TD_Regressor if split.is_regression else RealMLP_TD_Classifier
    model = kind(device="cpu", n_threads=1, random_state=seed, verbosity=0)
    return make_pipeline(_typed(split, True, True), model)


def sklearn_mlp(split: Split, seed: int) -> object:
    numbers = make_pipeline(SimpleImputer(strategy="median"), StandardScaler())
    columns = make_column_transformer(
        (numbers, make_column_selector(dtype_include="number")),
        remainder=OneHotEncoder(handle_unknown="ignore", sparse_output=False),
    )
    if not split.is_regression:
        return make_pipeline(columns, MLPClassifier(random_state=seed))
    model = MLPRegressor(random_state=seed)
    return make_pipeline(columns, TransformedTargetRegressor(model, transformer=StandardScaler()))


PEERS = {"lightgbm": lightgbm, "catboost": catboost, "realmlp": realmlp, "sklearn-mlp": sklearn_mlp}
