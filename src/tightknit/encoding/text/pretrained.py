"""A pretrained sentence encoder, run by ONNX Runtime. Only `fetch` downloads anything."""

import hashlib
import json
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tightknit.runtime.checks import require
from tightknit.runtime.diagnostics import InputError, option, say
from tightknit.runtime.stored_names import stored

_GRAPHS, _TOKENIZER, _POOLING = ("onnx/model.onnx", "model.onnx"), "tokenizer.json", "1_Pooling"
_MOST_TOKENS, _MOST_CHARACTERS = 256, 2000  # limits for one text
_CHARACTERS_AT_A_TIME = 4000
_MOST_REMEMBERED = 30_000
_QUIET_SECONDS = 5.0


@dataclass
class _Use:
    """The settings and the embedding cache that apply inside an `encoding_with` context."""

    n_threads: int = 0  # 0 means all cores
    verbose: bool = False
    # The cached embedding of each text, since a fit encodes each text twice.
    vectors: dict[str, NDArray[np.float32]] = field(default_factory=dict)


_USE = ContextVar[_Use | None]("use", default=None)
_OPEN: dict[str, "_Runner"] = {}  # the loaded encoders, by digest


@contextmanager
def encoding_with(n_threads: int, verbose: bool) -> Iterator[None]:
    """Set the thread count and verbosity of sentence encoders, within this context.

    Up to `_MOST_REMEMBERED` embeddings are also cached until it ends. If contexts are nested, the
    outermost one applies.
    """
    token = _USE.set(_USE.get() or _Use(n_threads, verbose))
    try:
        yield
    finally:
        _USE.reset(token)


@stored("sentence_encoder", "name revision digest pools_first")
@dataclass(frozen=True)
class SentenceEncoder:
    """A reference to a pretrained sentence encoder, which is too large to store in a model file."""

    name: str  # a Hugging Face repository, or a local folder
    revision: str | None
    digest: str  # SHA-256 of the ONNX graph followed by the tokenizer file
    pools_first: bool  # whether to use the first (CLS) token's embedding instead of mean pooling

    @classmethod
    def fetch(cls, name: str, revision: str | None = None) -> "SentenceEncoder":
        """Return the named encoder, downloading it if it is not yet on this machine."""
        require("text", "A text model")
        folder = _folder(name, revision) or _downloaded(name, revision)
        runner, is_local = _Runner(folder), Path(name).is_dir()
        _OPEN.setdefault(runner.digest, runner)
        pooling = folder / _POOLING / "config.json"
        first = pooling.is_file() and json.loads(pooling.read_bytes()).get("pooling_mode_cls_token")
        if is_local:
            return cls(str(folder.resolve()), None, runner.digest, bool(first))
        return cls(name, folder.name, runner.digest, bool(first))

    def check(self, given: str | None = None) -> None:
        """Load the encoder, and raise an error if it is missing or its files have changed.

        `given` is a name or folder to fetch it from, in place of the one that was stored.
        """
        require("text", "This model's text encoder")
        if given:
            found = self.fetch(given, self.revision if given == self.name else None).digest
        elif folder := _folder(self.name, self.revision):
            found = (runner := _Runner(folder)).digest
            _OPEN.setdefault(found, runner)
        else:
            raise InputError(
                f"The model reads text with the encoder {self.name!r}, which is not on this "
                "machine. "
                f"Load it with {option('text_model', ...)} and that encoder's name or folder."
            )
        if found != self.digest:
            raise InputError(
                f"{given or self.name!r} is not the encoder that the model was trained with: its "
                f"files differ. Load it with {option('text_model', ...)} and a folder that "
                "has those."
            )

    def __call__(self, texts: Sequence[str]) -> NDArray[np.float32]:
        """Return a unit-length embedding of each text."""
        if self.digest not in _OPEN:
            self.check()
        use, runner = _USE.get() or _Use(), _OPEN[self.digest]
        texts = [text[:_MOST_CHARACTERS] for text in texts]
        found = {text: use.vectors[text] for text in texts if text in use.vectors}
        waiting = sorted(set(texts) - found.keys(), key=lambda text: (len(text), text))
        n_texts, said_at = len(waiting), -np.inf
        while waiting:  # Batches of texts of similar length need little padding.
            if use.verbose and time.monotonic() - said_at > _QUIET_SECONDS:
                say(f"encoding text {n_texts - len(waiting):,}/{n_texts:,}\n")
                said_at = time.monotonic()
            size = max(1, _CHARACTERS_AT_A_TIME // (20 + len(waiting[-1])))
            batch, waiting[-size:] = waiting[-size:], []
            vectors = runner.run(batch, self.pools_first, use.n_threads)
            found.update(zip(batch, vectors, strict=True))
        if len(use.vectors) + len(found) <= _MOST_REMEMBERED:
            use.vectors |= found
        return np.array([found[text] for text in texts])


class _Runner:
    """A loaded sentence encoder: its tokenizer, and an ONNX session for each thread count."""

    def __init__(self, folder: Path) -> None:
        if not (graph := _graph_in(folder)):
            raise InputError(
                f"{option('text_model')} needs {_TOKENIZER} and {' or '.join(_GRAPHS)} in {folder}."
            )
        # The files are read only once, so the digest covers exactly the bytes that are run.
        self._graph, self._vocabulary = graph.read_bytes(), (folder / _TOKENIZER).read_bytes()
        (digest := hashlib.sha256(self._graph)).update(self._vocabulary)
        self.digest, self._folder, self._sessions = digest.hexdigest(), folder, dict[int, Any]()

    def run(self, texts: list[str], pools_first: bool, n_threads: int) -> NDArray[np.float32]:
        try:
            session, tokenizer = self._session(n_threads), self._tokenizer
        except Exception as error:  # Neither library has a narrower exception type to catch.
            raise InputError(
                f"The text encoder in {self._folder} cannot be read: {error}"
            ) from None
        tokens = [list(tokenizer.encode(text).ids) for text in texts]
        lengths = np.array(list(map(len, tokens)))
        mask = np.arange(max(1, lengths.max())) < lengths[:, None]
        ids = np.zeros(mask.shape, np.int64)
        ids[mask] = np.concatenate(tokens)
        feeds = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        wanted = {each.name: feeds[each.name].astype(np.int64) for each in session.get_inputs()}
        vectors = session.run(None, wanted)[0].astype(np.float32)
        if vectors.ndim == 3:
            vectors = vectors[:, 0] if pools_first else np.einsum("ijk,ij->ik", vectors, mask)
        norms = np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
        return np.asarray(vectors / norms, np.float32)

    def _session(self, n_threads: int) -> Any:
        import onnxruntime

        if n_threads not in self._sessions:
            options = onnxruntime.SessionOptions()
            options.intra_op_num_threads = n_threads
            session = onnxruntime.InferenceSession(self._graph, options, ["CPUExecutionProvider"])
            self._sessions[n_threads] = session
        return self._sessions[n_threads]

    @cached_property
    def _tokenizer(self) -> Any:
        from tokenizers import Tokenizer

        cut = {"direction": "Right", "max_length": _MOST_TOKENS, "strategy": "LongestFirst"}
        rules = json.loads(self._vocabulary) | {"truncation": cut | {"stride": 0}, "padding": None}
        tokenizer = Tokenizer.from_str(json.dumps(rules))
        # Versions of `tokenizers` before 1.0 have no `compile`.
        return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer


def _graph_in(folder: Path) -> Path | None:
    graphs = (folder / name for name in _GRAPHS if (folder / _TOKENIZER).is_file())
    return next(filter(Path.is_file, graphs), None)


def _folder(name: str, revision: str | None) -> Path | None:
    """Return the encoder's local folder or its folder in Hugging Face's cache, or else None."""
    from huggingface_hub import try_to_load_from_cache

    if Path(name).is_dir():
        return Path(name)
    with suppress(ValueError):  # `name` is not a valid repository name
        found = try_to_load_from_cache(name, _TOKENIZER, revision=revision)
        if isinstance(found, str) and _graph_in(Path(found).parent):
            return Path(found).parent
    return None


def _downloaded(name: str, revision: str | None) -> Path:
    from huggingface_hub import hf_hub_download

    try:
        folder = Path(hf_hub_download(name, _TOKENIZER, revision=revision)).parent
        hf_hub_download(name, _GRAPHS[0], revision=folder.name)
    except (OSError, ValueError) as error:
        raise InputError(
            f"{option('text_model', name)} is no folder, and its {_TOKENIZER} and {_GRAPHS[0]} "
            f"could not be had from Hugging Face: {str(error).strip().splitlines()[0]}"
        ) from None
    with suppress(OSError):  # Few repositories have a pooling configuration.
        hf_hub_download(name, f"{_POOLING}/config.json", revision=folder.name)
    return folder
