"""How an encoder's text becomes one vector, read from the files that sentence-transformers saves.

Those files are `modules.json`, each module's configuration and `config_sentence_transformers.json`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from tightknit.encoding.text.encoder_files import EncoderFiles
from tightknit.runtime.diagnostics import InputError, option
from tightknit.runtime.stored_names import stored

Vectors = NDArray[np.float32]

# Each mode has its older flag, and a function of the tokens' vectors and their places from 1.
# Older flags that are set together are concatenated in this order.
_MODES: dict[str, tuple[str, Callable[[Vectors, NDArray[np.intp]], Any]]] = {
    "cls": ("cls_token", lambda v, _: v[0]),
    "max": ("max_tokens", lambda v, _: v.max(axis=0)),
    "mean": ("mean_tokens", lambda v, _: v.mean(axis=0)),
    "mean_sqrt_len_tokens": ("mean_sqrt_len_tokens", lambda v, _: v.sum(axis=0) / len(v) ** 0.5),
    "weightedmean": ("weightedmean_tokens", lambda v, places: places @ v / places.sum()),
    "lasttoken": ("lasttoken", lambda v, _: v[-1]),
}
_WHOLE = "config_sentence_transformers.json"
_TOKEN_OUTPUTS, _POOLED_OUTPUT = ("token_embeddings", "last_hidden_state"), "sentence_embedding"
_FAMILIES = "bert", "roberta", "distilbert", "camembert", "albert", "xlm-roberta", "xlnet"
_COUNTING_FROM_PADDING = "roberta", "camembert", "mpnet", "longformer", "data2vec-text", "xmod"
_USUAL_TOKENS, _UNLIMITED = 256, 10**9
_CHARACTERS_PER_TOKEN = 32  # a generous bound, so that a huge text is not tokenised whole


@stored(
    "embedding_rules",
    "pooling prompt pools_prompt lower_case max_tokens max_characters first_position output width",
)
@dataclass(frozen=True)
class EmbeddingRules:
    """The steps around an encoder's graph. The defaults are those of older model files."""

    pooling: tuple[str, ...] = ("mean",)  # The modes' vectors are concatenated.
    prompt: str = ""  # It goes before every text.
    pools_prompt: bool = True
    lower_case: bool = False
    max_tokens: int = _USUAL_TOKENS
    max_characters: int = 2000
    first_position: int = 0  # for a graph that takes `position_ids`
    output: str | None = None  # the graph's output to use, or None for its first
    width: int | None = None  # how many leading dimensions to keep, or None for all

    def pooled(self, tokens: Vectors, n_skipped: int) -> Vectors:
        """Pool one text's vectors, of shape (tokens, dimensions), without the first few."""
        if not len(kept := tokens[n_skipped:]):
            return np.zeros(len(self.pooling) * tokens.shape[1], np.float32)
        places = np.arange(n_skipped, len(tokens)) + 1
        return np.concatenate([_MODES[mode][1](kept, places) for mode in self.pooling])


def read_rules(files: EncoderFiles, outputs: Sequence[str]) -> EmbeddingRules:
    """Return the rules in an encoder's files, or raise an error if they cannot be followed.

    `outputs` are the names of its graph's outputs.
    """
    try:
        return _read(files, outputs)
    except (AttributeError, LookupError, TypeError) as error:
        _refuse(files, f"its configuration is not as sentence-transformers writes it ({error!r})")


def _read(files: EncoderFiles, outputs: Sequence[str]) -> EmbeddingRules:
    modules, whole = files.json("modules.json", list), files.json(_WHOLE)
    folders = {_kind(module): PurePosixPath(module["path"]) for module in modules}
    home = folders.get("Transformer", PurePosixPath())
    network = files.json(f"{home}/config.json")
    pooling = files.json(f"{folders.get('Pooling', '1_Pooling')}/config.json")
    if "Pooling" in folders and not pooling:
        _refuse(files, f"it lacks {folders['Pooling']}/config.json, which says how to pool")

    prompt = whole["prompts"][name] or "" if (name := whole.get("default_prompt_name")) else ""
    pools_prompt = bool(pooling.get("include_prompt", True)) or not prompt
    # A graph that was exported with its modules applies them itself, but knows of no prompt.
    if _POOLED_OUTPUT in outputs and pools_prompt:
        output: str | None = _POOLED_OUTPUT
    else:
        output = next((name for name in _TOKEN_OUTPUTS if name in outputs), None)
        _check_modules(files, [_kind(module) for module in modules])

    candidates = (files.json(f"{home}/sentence_{family}_config.json") for family in _FAMILIES)
    transformer: dict[str, Any] = next(filter(None, candidates), {})
    given = transformer.get("processor_kwargs") or transformer.get("tokenizer_args") or {}
    tokenizer = files.json(f"{home}/tokenizer_config.json") | given
    _check_transformer(files, transformer, tokenizer)

    is_offset = any(family in network.get("model_type", "") for family in _COUNTING_FROM_PADDING)
    first_position = network.get("pad_token_id", 1) + 1 if is_offset else 0
    limits = [
        given.get("model_max_length")
        or transformer.get("max_seq_length")
        or tokenizer.get("model_max_length"),
        (network.get("max_position_embeddings") or 0) - first_position,
        None if modules or transformer else _USUAL_TOKENS,
    ]
    known = (int(limit) for limit in limits if limit and 0 < limit < _UNLIMITED)
    max_tokens = min(known, default=_USUAL_TOKENS)
    return EmbeddingRules(
        pooling=_modes(files, pooling, network),
        prompt=prompt,
        pools_prompt=pools_prompt,
        lower_case=bool(transformer.get("do_lower_case")),
        max_tokens=max_tokens,
        max_characters=_CHARACTERS_PER_TOKEN * max_tokens,
        first_position=first_position,
        output=output,
        width=whole.get("truncate_dim"),
    )


def _kind(module: dict[str, str]) -> str:
    """Return the class name of one of the library's modules, and the full name of any other."""
    name = module["type"]
    return name.rpartition(".")[2] if name.startswith("sentence_transformers.") else name


def _modes(
    files: EncoderFiles, pooling: dict[str, Any], network: dict[str, Any]
) -> tuple[str, ...]:
    if not pooling:
        is_generative = (network.get("architectures") or [""])[0].endswith("ForCausalLM")
        return ("lasttoken" if is_generative and network.get("is_causal", True) else "mean",)
    flagged = [mode for mode, (flag, _) in _MODES.items() if pooling.get(f"pooling_mode_{flag}")]
    named = pooling.get("pooling_mode") or flagged or "mean"
    modes = (named,) if isinstance(named, str) else tuple(named)
    if unknown := [mode for mode in modes if mode not in _MODES]:
        _refuse(files, f"its pooling mode {unknown[0]!r} is not one of {', '.join(_MODES)}")
    return modes


def _check_modules(files: EncoderFiles, kinds: list[str]) -> None:
    # Every embedding is normalised in the end, and dropout acts only in training.
    steps = [kind for kind in kinds if kind != "Dropout"]
    if steps and steps not in (["Transformer", "Pooling"], ["Transformer", "Pooling", "Normalize"]):
        _refuse(
            files,
            f"its modules.json lists {', '.join(kinds)}. Only Transformer, Pooling and Normalize "
            f"can be applied, unless the graph holds the rest and outputs {_POOLED_OUTPUT}",
        )


def _check_transformer(
    files: EncoderFiles, transformer: dict[str, Any], tokenizer: dict[str, Any]
) -> None:
    if (task := transformer.get("transformer_task", "feature-extraction")) != "feature-extraction":
        _refuse(files, f"it is made for {task}, and not for embeddings")
    if "message" in (transformer.get("modality_config") or {}):
        _refuse(files, "it puts each text in a chat template, which is not supported")
    if any((transformer.get("processing_kwargs") or {}).get(key) for key in ("common", "text")):
        _refuse(files, "it sets processing_kwargs for text, which are not supported")
    if tokenizer.get("truncation_side", "right") != "right":
        _refuse(files, "it cuts long texts at their start, which is not supported")


def _refuse(files: EncoderFiles, reason: str) -> NoReturn:
    raise InputError(
        f"{option('text_model', files.name)} cannot be used: {reason}. Choose another encoder."
    ) from None
