"""The model file that is being served, which may be replaced at any time."""

import gc
import logging
import os
from pathlib import Path

from tightknit.loading import load_predictor
from tightknit.prediction.fitted import FittedModel
from tightknit.runtime.diagnostics import without_warnings
from tightknit.serving.service import Service

log = logging.getLogger("tightknit.serve")


class ModelFile:
    """A path, and the `service` of the last sound model that was found there."""

    def __init__(
        self,
        path: str | os.PathLike[str],
        n_jobs: int | None,
        text_model: str | os.PathLike[str] | None,
    ) -> None:
        self._path, self._n_jobs, self._text_model = Path(path), n_jobs, text_model
        self._stamp, self.service = self._current_stamp(), self._opened()
        self.is_stale = False  # The file has changed, but cannot be used.

    def refresh(self) -> None:
        """Open the file again if it has changed. A request under way keeps its own model."""
        if (stamp := self._current_stamp()) == self._stamp:
            return
        self._stamp = stamp
        try:
            self.service, self.is_stale = self._opened(), False
        except Exception as error:  # Whatever is wrong with the file, the server must go on.
            self.is_stale = True
            log.warning("Still serving the earlier model. %s", error)
        else:
            log.info("Serving the new model in %s.", self._path)
            gc.collect()  # A model's compiled programs refer to each other.

    def _opened(self) -> Service:
        if not isinstance(predictor := load_predictor(self._path, self._text_model), FittedModel):
            raise ValueError(f"{self._path} holds a function's approximation, and not a model.")
        predictor.n_jobs = self._n_jobs
        with without_warnings():
            return Service(predictor)

    def _current_stamp(self) -> tuple[int, ...]:
        try:
            facts = self._path.stat()
        except OSError:
            return ()
        return facts.st_ino, facts.st_size, facts.st_mtime_ns, facts.st_ctime_ns
