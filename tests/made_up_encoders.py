"""Tiny sentence encoders whose token vectors are rows of a known table."""

import json

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

WORDS = ["[UNK]", "[CLS]", "[SEP]", "query", "a", "b", "c", "d"]
TABLE, POSITIONS = np.split(np.random.default_rng(0).normal(size=(608, 6)).astype("f"), [8])
INPUTS = "input_ids", "attention_mask"


def write(folder, files=None, inputs=INPUTS, weights=None, pools=False, dtype=TensorProto.INT64):
    """Write an encoder with these JSON files. `weights` are the options of `onnx.save`."""
    (folder / "onnx").mkdir(parents=True)
    for name, contents in ({"tokenizer.json": _tokenizer()} | (files or {})).items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(json.dumps(contents))
    nodes, arrays = (
        [helper.make_node("Gather", ["table", "input_ids"], ["words"])],
        [("table", TABLE)],
    )
    parts, outputs = ["words"], ["last_hidden_state"]
    if "position_ids" in inputs:
        nodes.append(helper.make_node("Gather", ["positions", "position_ids"], ["places"]))
        parts, arrays = [*parts, "places"], [*arrays, ("positions", POSITIONS)]
    if "attention_mask" not in inputs:  # Every token then sees any padding.
        nodes.append(helper.make_node("ReduceMean", ["words"], ["context"], axes=[1]))
        parts.append("context")
    nodes.append(helper.make_node("Sum", parts, outputs))
    if pools:
        outputs = [*outputs, "sentence_embedding"]
        nodes.append(helper.make_node("ReduceMin", ["words"], outputs[1:], axes=[1], keepdims=0))
    graph = helper.make_graph(
        nodes,
        "encoder",
        [helper.make_tensor_value_info(name, dtype, ["texts", "tokens"]) for name in inputs],
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs],
        [numpy_helper.from_array(array, name) for name, array in arrays],
    )
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    external = {"save_as_external_data": True, "size_threshold": 0} if weights else {}
    onnx.save(model, str(folder / "onnx/model.onnx"), **external, **weights or {})
    return str(folder)


def modules(*more, **pooling):
    """Return the files that list a transformer, this pooling and more modules."""
    kinds = enumerate(["Transformer", "Pooling", *more])
    listed = [
        {"path": f"{i}_{kind}" if i else "", "type": f"sentence_transformers.models.{kind}"}
        for i, kind in kinds
    ]
    return {"modules.json": listed, "1_Pooling/config.json": {"embedding_dimension": 6} | pooling}


def vectors_of(text):
    return TABLE[[WORDS.index(word) for word in f"[CLS] {text} [SEP]".split()]]


def unit(vector):
    return vector / np.linalg.norm(vector)


def _tokenizer():
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    return {
        "version": "1.0",
        "added_tokens": [{"id": i, "content": WORDS[i], "special": True} | flags for i in range(3)],
        "normalizer": None,
        "pre_tokenizer": {"type": "Whitespace"},
        "post_processor": {"type": "BertProcessing", "cls": ["[CLS]", 1], "sep": ["[SEP]", 2]},
        "decoder": None,
        "model": {
            "type": "WordPiece",
            "vocab": {word: i for i, word in enumerate(WORDS)},
            "unk_token": "[UNK]",
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100,
        },
    }
