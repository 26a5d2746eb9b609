"""A pretrained sentence encoder. Only one that the user names is downloaded."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from tightknit.encoding.text.embedding_rules import EmbeddingRules, read_rules
from tightknit.encoding.text.encoder_files import EncoderFiles
from tightknit.encoding.text.encoder_graph import EncoderGraph, IncompleteEncoderError
from tightknit.runtime.checks import require
from tightknit.runtime.diagnostics import InputError, option, say
from tightknit.runtime.stored_names import stored

_CHARACTERS_AT_A_TIME = 4000
_MOST_REMEMBERED = 30_000
_QUIET_SECONDS = 5.0


@dataclass
class _Use:
    """The settings and the embedding cache that apply inside an `encoding_with` context."""

    n_threads: int = 0  # 0 means all cores
    verbose: bool = False
    # Each encoder's cached embedding of each text, since a fit encodes each text twice.
    vectors: dict["SentenceEncoder", dict[str, NDArray[np.float32]]] = field(default_factory=dict)


_USE = ContextVar[_Use | None]("use", default=None)
_OPEN: dict[tuple[str, str | None], EncoderGraph] = {}  # the loaded encoders, by their digests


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


@stored("sentence_encoder", "name revision digest weights_digest rules")
@dataclass(frozen=True)
class SentenceEncoder:
    """A reference to a pretrained sentence encoder, which is too large to store in a model file."""

    name: str  # a Hugging Face repository, or a local folder
    revision: str | None
    digest: str  # SHA-256 of the ONNX graph followed by the tokenizer file
    weights_digest: str | None  # SHA-256 of any weights outside the graph. Format 2 had none.
    rules: EmbeddingRules  # They are stored, so that only the digests' files are needed later.

    @classmethod
    def fetch(cls, name: str) -> "SentenceEncoder":
        """Return the named encoder, downloading it if it is not yet on this machine."""
        require("text", "A text model")
        loaded = EncoderGraph(files := EncoderFiles.all_of(name))
        graph = _OPEN.setdefault(digests := (loaded.digest, loaded.weights_digest), loaded)
        rules = read_rules(files, graph.outputs((_USE.get() or _Use()).n_threads))
        where = name if files.revision else str(files.folder.resolve())
        return cls(where, files.revision, *digests, rules)

    def check(self, given: str | None = None) -> None:
        """Load the encoder, and raise an error if it is missing or its files have changed.

        `given` is a name or folder to fetch it from, in place of the one that was stored.
        """
        require("text", "This model's text encoder")
        name, graph = given or self.name, None
        revision = self.revision if name == self.name else None
        if files := EncoderFiles.on_this_machine(name, revision):
            with suppress(IncompleteEncoderError):
                graph = EncoderGraph(files)
        if given and not graph:
            graph = EncoderGraph(EncoderFiles.all_of(name, revision))
        if not graph:
            raise InputError(
                f"The model reads text with the encoder {self.name!r}, which is not on this "
                "machine. "
                f"Load it with {option('text_model', ...)} and that encoder's name or folder."
            )
        if graph.digest != self.digest or self.weights_digest not in (None, graph.weights_digest):
            raise InputError(
                f"{given or self.name!r} is not the encoder that the model was trained with: its "
                f"files differ. Load it with {option('text_model', ...)} and a folder that "
                "has those."
            )
        _OPEN.setdefault((self.digest, self.weights_digest), graph)

    def __call__(self, texts: Sequence[str]) -> NDArray[np.float32]:
        """Return a unit-length embedding of each text."""
        if (digests := (self.digest, self.weights_digest)) not in _OPEN:
            self.check()
        use, graph = _USE.get() or _Use(), _OPEN[digests]
        remembered = use.vectors.setdefault(self, {})
        texts = [text[: self.rules.max_characters] for text in texts]
        found = {text: remembered[text] for text in texts if text in remembered}
        waiting = sorted(set(texts) - found.keys(), key=lambda text: (len(text), text))
        n_texts, said_at = len(waiting), -np.inf
        while waiting:  # Batches of texts of similar length need little padding.
            if use.verbose and time.monotonic() - said_at > _QUIET_SECONDS:
                say(f"encoding text {n_texts - len(waiting):,}/{n_texts:,}\n")
                said_at = time.monotonic()
            size = max(1, _CHARACTERS_AT_A_TIME // (20 + len(self.rules.prompt + waiting[-1])))
            batch, waiting[-size:] = waiting[-size:], []
            vectors = graph.embed(batch, self.rules, use.n_threads)
            found.update(zip(batch, vectors, strict=True))
        if len(remembered) + len(found) <= _MOST_REMEMBERED:
            remembered |= found
        return np.array([found[text] for text in texts])
