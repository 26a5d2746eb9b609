"""Running a pretrained encoder's tokenizer and ONNX graph."""

import hashlib
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import PurePosixPath
from typing import Any

import numpy as np

from tightknit.encoding.text.embedding_rules import EmbeddingRules, Vectors
from tightknit.encoding.text.encoder_files import TOKENIZER, EncoderFiles
from tightknit.runtime.diagnostics import InputError, option

_GRAPHS = "onnx/model.onnx", "model.onnx"
_INPUTS = "input_ids", "attention_mask", "token_type_ids", "position_ids"
_TYPES = {"tensor(int32)": np.int32, "tensor(float)": np.float32, "tensor(bool)": np.bool_}
# A protobuf varint, and a tensor's `external_data` entry up to the value of its key "location".
_VARINT = rb"[\x80-\xff]?[\x00-\x7f]"
_LOCATION = re.compile(rb"\x6a%b\x0a\x08location\x12(%b)" % (_VARINT, _VARINT))


class IncompleteEncoderError(InputError):
    """An encoder lacks a file that it cannot run without."""


class EncoderGraph:
    """A loaded encoder: its tokenizer, its graph, and any weights that lie beside the graph."""

    def __init__(self, files: EncoderFiles) -> None:
        def lacking(needed: str) -> InputError:
            return IncompleteEncoderError(f"{option('text_model')} needs {needed} in {files.name}.")

        tokenizer = files.path(TOKENIZER)
        if not (tokenizer and (graph := next(filter(files.path, _GRAPHS), None))):
            raise lacking(f"{TOKENIZER} and {' or '.join(_GRAPHS)}")
        # The files are read only once, so the digests cover exactly the bytes that are run.
        self._graph, self._vocabulary = (files.folder / graph).read_bytes(), tokenizer.read_bytes()
        (digest := hashlib.sha256(self._graph)).update(self._vocabulary)
        self._weights, weights_digest = dict[str, bytes](), hashlib.sha256()
        for location in _external_files(self._graph):
            if not (path := files.path(file := str(PurePosixPath(graph).parent / location))):
                raise lacking(f"{file}, which holds the graph's weights,")
            self._weights[location] = path.read_bytes()
            weights_digest.update(self._weights[location])
        self.digest = digest.hexdigest()
        self.weights_digest = weights_digest.hexdigest() if self._weights else None
        self._folder, self._sessions = files.folder, dict[int, Any]()
        self._tokenizers: dict[EmbeddingRules, tuple[Any, int]] = {}

    def outputs(self, n_threads: int) -> list[str]:
        """Return the names of the graph's outputs."""
        return [each.name for each in self._session(n_threads).get_outputs()]

    def embed(self, texts: list[str], rules: EmbeddingRules, n_threads: int) -> Vectors:
        """Return a unit-length embedding of each text."""
        session, (tokenizer, n_skipped) = self._session(n_threads), self._tokenizer(rules)
        types = {each.name: _TYPES.get(each.type, np.int64) for each in session.get_inputs()}
        if len(texts) > 1 and "attention_mask" not in types:  # Padding would be read as text.
            return np.vstack([self.embed([text], rules, n_threads) for text in texts])
        tokens = [list(tokenizer.encode(rules.prompt + text).ids) for text in texts]
        lengths = np.array(list(map(len, tokens)))
        places = np.arange(max(1, lengths.max()))
        mask = places < lengths[:, None]
        ids, zeros = np.zeros((2, *mask.shape), np.int64)
        ids[mask] = np.concatenate(tokens)
        positions = zeros + places + rules.first_position
        inputs: dict[str, Any] = dict(zip(_INPUTS, (ids, mask, zeros, positions), strict=True))
        feeds = {name: inputs[name].astype(dtype) for name, dtype in types.items()}
        with self._failing("run"):
            vectors = session.run(rules.output and [rules.output], feeds)[0].astype(np.float32)
        if vectors.ndim == 3:
            by_text = zip(vectors, lengths, strict=True)
            vectors = np.array([rules.pooled(each[:n], n_skipped) for each, n in by_text])
        elif n_skipped:
            raise InputError(
                f"The text encoder in {self._folder} must leave its prompt out of the pooling, but "
                "its graph pools all the tokens. Choose another encoder."
            )
        vectors = vectors[:, : rules.width]
        # The ridge penalties assume this length, whether or not the encoder lists Normalize.
        norms = np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
        return np.asarray(vectors / norms, np.float32)

    def _session(self, n_threads: int) -> Any:
        import onnxruntime

        if n_threads in self._sessions:
            return self._sessions[n_threads]
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = n_threads
        with self._failing("read"):
            if weights := list(self._weights.values()):
                # Given a path, ONNX Runtime would refuse the links that make up the hub's cache.
                options.add_external_initializers_from_files_in_memory(
                    list(self._weights), weights, list(map(len, weights))
                )
            session = onnxruntime.InferenceSession(self._graph, options, ["CPUExecutionProvider"])
        if others := [each.name for each in session.get_inputs() if each.name not in _INPUTS]:
            raise InputError(
                f"The text encoder in {self._folder} takes the input {others[0]!r}, and only "
                f"{', '.join(_INPUTS)} can be given. Choose a graph that was exported for feature "
                "extraction."
            )
        return self._sessions.setdefault(n_threads, session)

    def _tokenizer(self, rules: EmbeddingRules) -> tuple[Any, int]:
        """Return the tokenizer, and how many of each text's first tokens are not to be pooled."""
        from tokenizers import Tokenizer

        if rules in self._tokenizers:
            return self._tokenizers[rules]
        cut = {"direction": "Right", "max_length": rules.max_tokens, "strategy": "LongestFirst"}
        with self._failing("read"):
            parts = json.loads(self._vocabulary)
            parts |= {"truncation": cut | {"stride": 0}, "padding": None}
            if rules.lower_case:
                steps = [{"type": "Lowercase"}, *filter(None, [parts.get("normalizer")])]
                parts["normalizer"] = {"type": "Sequence", "normalizers": steps}
            tokenizer = Tokenizer.from_str(json.dumps(parts))
            # Versions of `tokenizers` before 1.0 have no `compile`.
            tokenizer = tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer
        prompt = [] if rules.pools_prompt else list(tokenizer.encode(rules.prompt).ids)
        special = {token["id"] for token in parts.get("added_tokens", ()) if token["special"]}
        # A closing token, such as [SEP], follows the text and not the prompt.
        n_skipped = len(prompt) - len(special.intersection(prompt[-1:]))
        return self._tokenizers.setdefault(rules, (tokenizer, n_skipped))

    @contextmanager
    def _failing(self, verb: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # Neither library has a narrower exception type to catch.
            raise InputError(
                f"The text encoder in {self._folder} cannot be {verb}: {error}"
            ) from None


def _external_files(graph: bytes) -> list[str]:
    """Return the files in which a serialised graph keeps weights, relative to its own folder.

    ONNX Runtime does not tell them, and a search of the bytes needs no parser of ONNX.
    """
    names = set()
    for match in _LOCATION.finditer(graph):
        size = sum((byte & 0x7F) << 7 * place for place, byte in enumerate(match[1]))
        names.add(graph[match.end() : match.end() + size].decode(errors="replace"))
    return sorted(names)
