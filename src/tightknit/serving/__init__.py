"""Serving a model file over HTTP, as an ASGI application."""

import os
from typing import Any

from tightknit.runtime.checks import check_count, require


def asgi_app(
    model: str | os.PathLike[str],
    *,
    token: str | None = None,
    max_bytes: int = 10_000_000,
    n_jobs: int | None = None,
    text_model: str | os.PathLike[str] | None = None,
) -> Any:
    """Return the ASGI application that `tightknit serve` runs. It needs the optional extra `serve`.

    Parameters
    ----------
    model : path
        A model file. When it is replaced, the new model takes over.
    token : str, optional
        Every request but `/health` must then have the header `Authorization: Bearer <token>`.
        Without one, only requests from this machine to `localhost` are answered.
    max_bytes : int, default=10_000_000
        A larger request is refused.
    n_jobs : int, optional
        The most threads for one request.
    text_model : str or path, optional
        Where the model's pretrained text encoder is now, as for `load`.

    Returns
    -------
    starlette.applications.Starlette

    Examples
    --------
    >>> import tempfile
    >>> from sklearn.datasets import load_wine
    >>> from starlette.testclient import TestClient
    >>> from tightknit import Classifier, asgi_app
    >>> X, y = load_wine(return_X_y=True, as_frame=True)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     Classifier(preset="fast").fit(X, y).save(f"{folder}/model")
    ...     client = TestClient(asgi_app(f"{folder}/model", token="a long random text"))
    ...     headers = {"Authorization": "Bearer a long random text"}
    ...     client.post("/predict", json=X.iloc[0].to_dict(), headers=headers).json()["predictions"]
    [{'target': 0}]
    """
    require("serve")
    from tightknit.serving.access import Access
    from tightknit.serving.application import Server
    from tightknit.serving.model_file import ModelFile

    access, max_bytes = Access(token), check_count("max_bytes", max_bytes)
    return Server(ModelFile(model, n_jobs, text_model), access, max_bytes).application()
