"""An encoder's saved configuration and its graph are followed, or are refused by name."""

import hashlib
import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from made_up_encoders import INPUTS, POSITIONS, TABLE, modules, unit, vectors_of, write
from numpy.testing import assert_allclose
from onnx import TensorProto

from tightknit.encoding.text import pretrained
from tightknit.encoding.text.pretrained import SentenceEncoder, encoding_with
from tightknit.storage import format as storage
from tightknit.storage.migrations import format_2

TEXTS = ["a b c d d", "c", ""]
WHOLE, TRANSFORMER = "config_sentence_transformers.json", "sentence_bert_config.json"
PROMPT = {WHOLE: {"prompts": {"q": "query ", "other": "d "}, "default_prompt_name": "q"}}
MODES = {
    ("cls", "cls_token"): lambda v: v[0],
    ("max", "max_tokens"): lambda v: v.max(0),
    ("mean", "mean_tokens"): lambda v: v.mean(0),
    ("mean_sqrt_len_tokens", "mean_sqrt_len_tokens"): lambda v: v.sum(0),
    ("weightedmean", "weightedmean_tokens"): lambda v: sum(x * (i + 1) for i, x in enumerate(v)),
    ("lasttoken", "lasttoken"): lambda v: v[-1],
}


@pytest.fixture(autouse=True)
def nothing_loaded(monkeypatch):
    monkeypatch.setattr(pretrained, "_OPEN", {})


@pytest.fixture
def made(tmp_path):
    return lambda *files, **graph: SentenceEncoder.fetch(write(tmp_path / "e", *files, **graph))


def assert_embeds(encoder, expected, texts=TEXTS):
    stored = storage.from_bytes(storage.to_bytes({"it": encoder}), "It")["it"]
    assert_allclose(stored(texts), [unit(expected(text)) for text in texts], atol=1e-5)


def mean(text):
    return vectors_of(text).mean(0)


@pytest.mark.parametrize("is_flag", [True, False])
@pytest.mark.parametrize(("mode", "flag"), MODES)
def test_each_pooling_in_each_spelling(mode, flag, is_flag, made):
    pooling = {f"pooling_mode_{flag}": True} if is_flag else {"pooling_mode": mode}
    assert_embeds(made(modules("Normalize", **pooling)), lambda t: MODES[mode, flag](vectors_of(t)))


CASES = {
    "no configuration": ({}, mean),
    "modes in their order": (
        modules(pooling_mode=["mean_sqrt_len_tokens", "cls"]),
        lambda t: np.r_[mean(t) * len(vectors_of(t)) ** 0.5, TABLE[1]],
    ),
    "flags in the library's order": (
        modules(pooling_mode_mean_tokens=True, pooling_mode_max_tokens=True),
        lambda t: np.r_[vectors_of(t).max(0), mean(t)],
    ),
    "the mode overrules flags": (modules(pooling_mode="mean", pooling_mode_cls_token=True), mean),
    "pooling with no list": (
        {"1_Pooling/config.json": {"pooling_mode_cls_token": True}},
        lambda _: TABLE[1],
    ),
    "pooling in another folder": (
        json.loads(json.dumps(modules(pooling_mode="cls")).replace("1_Pooling", "pool")),
        lambda _: TABLE[1],
    ),
    "a generative model": (
        {"config.json": {"architectures": ["LlamaForCausalLM"]}},
        lambda _: TABLE[2],
    ),
    "a prompt": (modules() | PROMPT, lambda t: mean("query " + t)),
    "no default prompt": (modules(include_prompt=False) | {WHOLE: {"prompts": {"q": "d "}}}, mean),
    "a prompt that is not pooled": (
        modules(include_prompt=False) | PROMPT,
        lambda t: vectors_of(t)[1:].mean(0),
    ),
    "weights count the prompt": (
        modules(include_prompt=False, pooling_mode="weightedmean") | PROMPT,
        lambda t: sum(x * (i + 3) for i, x in enumerate(vectors_of(t)[1:])),
    ),
    "fewer dimensions": (modules() | {WHOLE: {"truncate_dim": 4}}, lambda t: mean(t)[:4]),
}


@pytest.mark.parametrize("case", CASES)
def test_the_configuration_is_followed(case, made):
    assert_embeds(made(CASES[case][0]), CASES[case][1])


@pytest.mark.parametrize(
    ("files", "n_tokens"),
    [
        ({"tokenizer_config.json": {"model_max_length": 512}}, 256),
        ({"config.json": {"max_position_embeddings": 7}}, 7),
        ({"config.json": {"max_position_embeddings": 9, "model_type": "xlm-roberta"}}, 7),
        (modules() | {TRANSFORMER: {"max_seq_length": 5}}, 5),
        (modules() | {"sentence_roberta_config.json": {"max_seq_length": 500}}, 500),
        (modules() | {"tokenizer_config.json": {"model_max_length": 300}}, 300),
        (modules() | {"tokenizer_config.json": {"model_max_length": 1e30}}, 256),
    ],
)
def test_a_long_text_is_cut_where_the_encoder_says(files, n_tokens, made):
    words = np.random.default_rng(0).choice(["a", "b", "query"], 700, p=[0.1, 0.1, 0.8])
    assert_embeds(made(files), lambda _: mean(" ".join(words[: n_tokens - 2])), [" ".join(words)])


@pytest.mark.parametrize(("lowers", "read"), [(True, "a b"), (False, "[UNK] b")])
def test_letter_case(lowers, read, made):
    encoder = made(modules() | {TRANSFORMER: {"do_lower_case": lowers}})
    assert_embeds(encoder, lambda _: mean(read), ["A b"])


@pytest.mark.parametrize(
    ("files", "said"),
    [
        (modules("Dense", "Normalize"), "lists Transformer, Pooling, Dense"),
        ({"modules.json": [{"path": "", "type": "custom.Transformer"}]}, "custom.Transformer"),
        ({"modules.json": modules()["modules.json"]}, "lacks 1_Pooling/config.json"),
        (modules(pooling_mode="median"), "pooling mode 'median'"),
        ({"modules.json": {"a": 1}}, "modules.json is damaged"),
        ({WHOLE: {"prompts": {}, "default_prompt_name": "q"}}, "not as sentence-transformers.*'q'"),
        ({TRANSFORMER: {"transformer_task": "fill-mask"}}, "made for fill-mask"),
        ({TRANSFORMER: {"modality_config": {"message": {}}}}, "chat template"),
        ({TRANSFORMER: {"processing_kwargs": {"text": {"max_length": 3}}}}, "processing_kwargs"),
        ({"tokenizer_config.json": {"truncation_side": "left"}}, "at their start"),
    ],
)
def test_what_cannot_be_followed_is_refused(files, said, made):
    with pytest.raises(ValueError, match=said):
        made(files)


def test_a_graph_may_hold_its_own_modules(made):
    assert_embeds(made(modules("Dense"), pools=True), lambda t: vectors_of(t).min(0), TEXTS[:1])


@pytest.mark.parametrize("dtype", [TensorProto.INT64, TensorProto.INT32])
@pytest.mark.parametrize(("family", "first"), [("qwen3", 0), ("roberta", 2)])
def test_positions_are_given(family, first, dtype, made):
    inputs = *INPUTS, "token_type_ids", "position_ids"
    encoder = made({"config.json": {"model_type": family}}, inputs=inputs, dtype=dtype)
    assert_embeds(encoder, lambda t: mean(t) + POSITIONS[first:][: len(vectors_of(t))].mean(0))


def test_a_graph_with_no_mask_gets_no_padding(made):
    assert_embeds(made(inputs=["input_ids"]), mean)


def test_another_input_is_named(made):
    with pytest.raises(ValueError, match="takes the input 'task_id'"):
        made(inputs=[*INPUTS, "task_id"])


@pytest.mark.parametrize(
    "weights",
    [{"location": "model.onnx_data"}, {"location": "w" * 130}, {"all_tensors_to_one_file": False}],
)
def test_weights_beside_the_graph_are_run_and_checked(weights, made):
    encoder = made(weights=weights)
    assert_embeds(encoder, mean)
    file = Path(encoder.name, "onnx", weights.get("location", "table"))
    file.write_bytes((-TABLE).tobytes())
    assert_embeds(SentenceEncoder.fetch(encoder.name), lambda text: -mean(text))
    with pytest.raises(ValueError, match="its files differ"):
        encoder.check()
    file.unlink()
    with pytest.raises(
        ValueError, match=f"needs onnx/{file.name}, which holds the graph's weights"
    ):
        SentenceEncoder.fetch(encoder.name)


def test_a_copy_without_the_configuration_serves_a_stored_model(made, tmp_path):
    encoder = made(modules(pooling_mode="cls"))
    shutil.rmtree(encoder.name)
    pretrained._OPEN.clear()
    encoder.check(write(tmp_path / "bare"))
    assert_embeds(encoder, lambda _: TABLE[1])


def test_encoders_do_not_share_remembered_vectors(made):
    encoder = made()
    with encoding_with(1, False):
        assert_embeds(encoder, mean)
        assert_embeds(
            replace(encoder, rules=replace(encoder.rules, width=2)), lambda t: mean(t)[:2]
        )


@pytest.mark.parametrize("weights", [None, {"location": "model.onnx_data"}])
@pytest.mark.parametrize("pools_first", [True, False])
def test_a_format_2_model_keeps_its_digest_and_its_vectors(pools_first, weights, tmp_path):
    files = modules("Dense", pooling_mode="max") | PROMPT | {TRANSFORMER: {"max_seq_length": 4}}
    name = write(tmp_path, files, weights=weights, pools=True)
    both = b"".join((tmp_path / f).read_bytes() for f in ("onnx/model.onnx", "tokenizer.json"))
    fields = {"name": name, "revision": None, "digest": hashlib.sha256(both).hexdigest()}
    encoder = format_2.record("sentence_encoder", fields | {"pools_first": pools_first})
    encoder.check(name)

    def as_released(text):
        return TABLE[1] if pools_first else mean(" ".join(text[:2000].split()[:254]))

    assert_embeds(encoder, as_released, [*TEXTS, "a b " * 200, "a" + " " * 2000 + "b"])
