"""A language model of one attention layer with a KV cache, and greedy decoding in onnxruntime."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tests.support.faults import step
from tests.support.oracle import make_model, normal, run_onnxruntime

WIDTH, WORDS = 8, 40
PAST = "past_key_values.0.key"


def decoder(gain=1.0, bias=0.0, head=None):
    """Keys serve as values too. They are scaled up by `gain` in the cache, and down again after."""
    nodes = [
        step("Gather", "words input_ids", "word"),
        step("Gather", "places position_ids", "place"),
        step("Add", "@word @place", "state"),
        step("Mul", "@state gain", "key"),
        helper.make_node("Concat", [PAST, "key_out"], ["present.0.key"], "cache", axis=1),
        step("Div", "present.0.key gain", "keys"),
        step("Transpose", "@keys", "columns", perm=[0, 2, 1]),
        step("MatMul", "@state @columns", "scores"),
        step("Mul", "@scores cooling", "cooled"),
        step("Softmax", "@cooled", "shares"),
        step("MatMul", "@shares @keys", "mixed"),
        step("MatMul", "@mixed head", "projected"),
        helper.make_node("Add", ["projected_out", "bias"], ["logits"], "shift"),
    ]
    weights = {"words": normal(WORDS, WIDTH), "places": normal(32, WIDTH)}
    weights |= {"head": normal(WIDTH, WORDS) if head is None else head, "cooling": np.float32(0.2)}
    weights |= {"gain": np.float32(gain), "bias": np.float32(bias)}
    model = make_model(nodes, first_step([1]), ["logits", "present.0.key"], weights)
    for declared in model.graph.input:
        declared.type.tensor_type.shape.dim[1].dim_param = declared.name
    return model


def first_step(prompt):
    positions, empty = np.arange(len(prompt))[None], np.zeros((1, 0, WIDTH), "f")
    return {"input_ids": np.array([prompt]), "position_ids": positions, PAST: empty}


def greedy(model, prompt, count):
    feeds, tokens = first_step(prompt), []
    for position in range(len(prompt), len(prompt) + count):
        logits, cache = run_onnxruntime(model, feeds).values()
        tokens.append(int(logits[0, -1].argmax()))
        feeds = {"input_ids": np.array([tokens[-1:]]), "position_ids": np.array([[position]])}
        feeds[PAST] = cache
    return tokens


def with_fixed_cache(form, slots=8):
    """The same decoder. Its cache gives back "all" tokens or the "new" one, or is "in place"."""
    model = decoder()
    nodes = {node.name: node for node in model.graph.node}
    nodes["cache"].output[0] = nodes["keys"].input[0] = "both"
    if form == "in place":
        nodes["cache"] = helper.make_node(
            "ScatterElements", [PAST, "slot_out", "key_out"], ["both"], "cache", axis=1
        )
    nodes["shares"].input[0] = "masked_out"
    extra = [
        step("Expand", "position_ids row", "slot"),
        step("Cast", "attention_mask", "shown", to=onnx.TensorProto.BOOL),
        step("Where", "@shown @cooled lowest", "masked"),
        helper.make_node("Identity", ["key_out" if form == "new" else "both"], ["present.0.key"]),
    ]
    weights = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    weights |= {"row": np.array([1, 1, WIDTH]), "lowest": np.float32(-1e4)}
    inputs = first_step([1]) | {PAST: np.zeros((1, slots, WIDTH), "f")}
    inputs["attention_mask"] = np.ones((1, slots + (form != "in place")), int)
    return make_model([*nodes.values(), *extra], inputs, ["logits", "present.0.key"], weights)


def token_by_token(model, prompt, count):
    """`greedy`, but no token of the prompt sees a later one."""
    feeds, tokens = first_step(prompt[:1]), list(prompt)
    for position in range(1, len(prompt) + count):
        logits, cache = run_onnxruntime(model, feeds).values()
        tokens += [int(logits.argmax())] * (position == len(tokens))
        feeds = first_step([tokens[position]]) | {
            "position_ids": np.array([[position]]),
            PAST: cache,
        }
    return tokens[len(prompt) :]
