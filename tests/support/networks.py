"""Real networks with inputs for them. The benchmarks use these too."""

from pathlib import Path

import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from onnx import TensorProto, numpy_helper
from onnx.helper import make_node

from tests.support.oracle import make_model

LIGHT_FOLDER = Path(onnx.__file__).parent / "backend/test/data/light"
LIGHT_NAMES = sorted(path.stem.removeprefix("light_") for path in LIGHT_FOLDER.glob("light_*.onnx"))


def light_network(name, batch=1):
    """One of onnx's weightless networks, with seeded He-scaled weights, ending at its logits."""
    model = onnx.load(LIGHT_FOLDER / f"light_{name}.onnx")
    graph, rng = model.graph, np.random.default_rng(0)
    stored = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    users = {tensor: (node, at) for node in graph.node for at, tensor in enumerate(node.input)}
    nodes = [node for node in graph.node if node.op_type != "ConstantOfShape"]
    for node in graph.node:
        if node.op_type == "ConstantOfShape":
            shape = tuple(stored[node.input[0]])
            stored[node.output[0]] = _weight(rng, shape, node.output[0], users).astype(np.float32)
    for node in nodes:
        if node.op_type == "Reshape" and node.input[0] not in stored:
            stored[node.input[1]] = np.array([batch, *stored[node.input[1]][1:]])
    if nodes[-1].op_type == "Softmax":
        graph.output[0].name = nodes.pop().input[0]
    [image] = [value for value in graph.input if value.name not in stored]
    image.type.tensor_type.shape.dim[0].dim_value = batch
    graph.output[0].type.tensor_type.ClearField("shape")
    used = {tensor for node in nodes for tensor in node.input}
    weights = [numpy_helper.from_array(array, key) for key, array in stored.items() if key in used]
    rebuilt = onnx.helper.make_graph(nodes, name, [image], graph.output, weights)
    return onnx.helper.make_model(rebuilt, opset_imports=model.opset_import, ir_version=8)


def _weight(rng, shape, name, users):
    node, position = users[name]
    if node.op_type in ("Unsqueeze", "Reshape"):
        return _weight(rng, shape, node.output[0], users)
    if node.op_type in ("Conv", "Gemm") and position == 1:
        fan_in = np.prod(shape[1:]) if shape[0] > 1 else shape[-1]
        return rng.standard_normal(shape, np.float32) * np.sqrt(2 / fan_in)
    if node.op_type == "BatchNormalization" and position == 4:
        return rng.uniform(0.8, 1.6, shape)
    if node.op_type == "Mul":
        # Makes up for the batch norm before it, or the input would fade in a deep network.
        return rng.uniform(1.1, 1.5, shape)
    is_scale = node.op_type == "BatchNormalization" and position == 1
    return rng.uniform(0.7, 1.0, shape) if is_scale else rng.normal(0, 0.05, shape)


def image_input(model, seed=0):
    [image] = model.graph.input
    shape = [dim.dim_value for dim in image.type.tensor_type.shape.dim]
    return {image.name: np.random.default_rng(seed).standard_normal(shape, np.float32)}


def download_minilm(file="model.onnx"):
    return hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{file}")


def token_inputs(batch, length):
    """Seeded tokens; every row ends in a different amount of padding."""
    ids = np.random.default_rng(0).integers(1000, 20000, (batch, length))
    mask = (np.arange(length) < length - 2 - np.arange(batch)[:, None]).astype(np.int64)
    return {"input_ids": ids * mask, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}


def with_side_file(location, shape, count=1):
    """Takes x (2,) through `count` products with weights that lie in one side file."""
    model, size = (
        make_model(
            [make_node("Identity", ["x"], ["y0"])], {"x": np.float32([1, 2])}, [f"y{count}"]
        ),
        4 * np.prod(shape),
    )
    model.graph.initializer.append(
        onnx.numpy_helper.from_array(np.ones(shape[0], np.float32), "ones")
    )
    for at in range(count):
        weight = model.graph.initializer.add(name=f"w{at}", data_type=TensorProto.FLOAT, dims=shape)
        weight.data_location = TensorProto.EXTERNAL
        for key, value in {"location": location, "offset": at * size, "length": size}.items():
            weight.external_data.add(key=key, value=str(value))
        model.graph.node.extend(
            [
                make_node("ReduceSum", [f"y{at}"], [f"total{at}"]),
                make_node("Mul", [f"total{at}", "ones"], [f"row{at}"]),
                make_node("MatMul", [f"row{at}", f"w{at}"], [f"product{at}"]),
                make_node("ReduceMax", [f"product{at}"], [f"most{at}"]),
                make_node("Add", [f"most{at}", "x"], [f"y{at + 1}"]),
            ]
        )
    return model
