from itertools import pairwise

import numpy as np
import pytest
from onnx.helper import make_node as node

import npu_emu as npu
from npu_emu.compiler.passes import pipeline
from tests.support.oracle import make_model, normal

INPUTS = {"x": np.abs(normal(1, 3, 4, 4))}
CHAIN = make_model(
    [
        node("Relu", ["x"], ["a"], name="first"),
        node("Conv", ["a", "w"], ["b"], name="conv"),
        node("Exp", ["b"], ["c"], name="exp"),
        node("Log", ["c"], ["d"], name="log"),
        node("Tanh", ["d"], ["y"], name="last"),
    ],
    INPUTS,
    weights={"w": normal(5, 3, 1, 1)},
)
SHORT = {"float16": "h", "float32": "f", "bfloat16": "b"}


def dtypes(**options):
    """For each node of the chain, the dtype that it reads and the one that it writes."""
    nodes = npu.load(CHAIN, fusion=False, **options).lower(INPUTS).nodes
    own = (n for n in nodes if not n.inserted)
    return " ".join(SHORT[n.inputs[0].dtype.name] + SHORT[n.outputs[0].dtype.name] for n in own)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, "hh hh hh hh hh"),
        ({"precision": "fp16"}, "hh hh hh hh hh"),
        ({"precision": "reference", "soc": "Ascend310P3"}, "ff ff ff ff ff"),
        ({"precision": "must_keep_origin_dtype"}, "ff ff ff ff ff"),
        ({"precision": "force_fp32"}, "ff hf ff ff ff"),
        ({"precision": "cube_fp16in_fp32out", "soc": "Ascend310P3"}, "ff hf ff ff ff"),
        ({"precision": "allow_fp32_to_fp16"}, "ff hh ff ff ff"),
        ({"precision": "allow_fp32_to_bf16"}, "ff ff ff ff ff"),
        ({"precision": "allow_mix_precision"}, "ff hh hh ff ff"),
        ({"precision": "mixed_float16", "soc": "Ascend310P3"}, "ff hh hh hh hh"),
        ({"precision": "mixed_bfloat16"}, "ff bb bb ff ff"),
        ({"keep_dtype": ["exp", "log"]}, "hh hh ff ff hh"),
        ({"keep_dtype": ["OpType::Conv2D"]}, "hh ff hh hh hh"),
        (
            {"precision": "mixed_float16", "mixlist": {"black-list": {"to-add": ["Exp"]}}},
            "ff hh ff ff ff",
        ),
        (
            {
                "precision": "mixed_float16",
                "mixlist": {
                    "white-list": {"to-add": ["Relu"]},
                    "black-list": {"to-remove": ["Log"]},
                },
            },
            "hh hh hh hh hh",
        ),
    ],
)
def test_dtypes_by_mode(options, expected):
    assert dtypes(**options) == expected


def test_conversions_stand_only_where_neighbours_disagree():
    nodes = npu.load(CHAIN, keep_dtype=["exp", "log"], fusion=False).lower(INPUTS).nodes
    assert [n.op_type for n in nodes] == [
        *("Cast", "Relu", "TransData", "Conv2D"),
        *("Cast", "Exp", "Log", "Cast", "Tanh", "TransData", "Cast"),
    ]
    assert [n.name for n in nodes if not n.inserted] == ["first", "conv", "exp", "log", "last"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"soc": "Ascend310P3", "keep_dtype": ["conv"]}, "'conv'.*no float32 kernel for Conv2D"),
        ({"soc": "Ascend310P3", "precision": "origin"}, "no float32 kernel"),
        ({"soc": "Ascend310P3", "precision": "mixed_bfloat16"}, "no bf16"),
        ({"soc": "Ascend310P3", "saturate": False}, "always saturates"),
        ({"soc": "Ascend999"}, "unknown chip"),
        ({"precision": "half"}, "unknown precision mode"),
        ({"mixlist": {"grey-list": {}}}, "unknown mix list section"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(npu.NpuEmuError, match=message):
        dtypes(**options)


def test_a_misspelt_op_type_in_a_mix_list_is_pointed_out():
    with pytest.raises(npu.NpuEmuError, match="did you mean Exp"):
        dtypes(precision="allow_mix_precision", mixlist={"black-list": {"to-add": ["Expp"]}})


def test_the_910b_without_a_digit_is_pointed_out():
    with pytest.warns(npu.NpuEmuWarning, match="first-generation"):
        assert npu.Numerics("Ascend910B").saturate


@pytest.mark.parametrize("as_constant_node", [False, True])
def test_weights_are_clipped_unless_their_node_is_kept(as_constant_node):
    x, mask = {"x": np.float32([0])}, np.float32(-3.4e38)
    nodes = [node("Add", ["x", "mask"], ["y"], name="add")]
    model = make_model(nodes, x, weights={"mask": mask})
    if as_constant_node:
        model = make_model([node("Constant", [], ["mask"], value_float=mask), *nodes], x)
    assert npu.load(model)(x)["y"] == -65504
    assert npu.load(model, weight_clip=False)(x)["y"] == -np.inf
    assert npu.load(model, keep_dtype=["add"])(x)["y"] == mask


def test_hf32_is_on_for_convolutions_and_off_for_matmul():
    x = {"x": np.full((1, 1, 1, 1), 1 + 2**-13, np.float32)}
    nodes = [node("Conv", ["x", "w"], ["conv"]), node("MatMul", ["x", "w"], ["matmul"])]
    model = make_model(nodes, x, ["conv", "matmul"], {"w": np.ones_like(x["x"])})

    def rounded(**options):
        return [y.item() == 1 for y in npu.load(model, **options)(x).values()]

    assert rounded(precision="origin") == [True, False]
    assert rounded(precision="origin", hf32_conv=False, hf32_matmul=True) == [False, True]
    assert rounded(precision="reference") == [False, False]


def test_the_cube_accumulates_in_float32():
    x = {"x": np.ones((1, 4100), np.float32)}
    model = make_model([node("MatMul", ["x", "w"], ["y"])], x, weights={"w": x["x"].T})
    assert npu.load(model)(x)["y"] == 4100  # A running sum in fp16 would stop at 2048.


def test_integers_and_shape_arithmetic_are_never_narrowed():
    x = {"x": np.zeros(2049, np.float32)}
    nodes = [
        node("Shape", ["x"], ["shape"]),
        node("Cast", ["shape"], ["real"], to=1),
        node("Add", ["real", "real"], ["twice"]),
        node("Cast", ["twice"], ["y"], to=7),
    ]
    assert npu.load(make_model(nodes, x))(x)["y"] == 4098


def test_every_lowered_node_has_its_origins_and_a_conversion_has_its_readers():
    nodes = npu.load(CHAIN, fusion=False).lower(INPUTS).nodes
    assert [(node.op_type, *node.origins) for node in nodes] == [
        *[("Cast", "first"), ("Relu", "first"), ("TransData", "conv"), ("Conv2D", "conv")],
        *[("Exp", "exp"), ("Log", "log"), ("Tanh", "last"), ("TransData", "last")],
        ("Cast", "last"),
    ]


def test_each_pass_does_its_own_part(monkeypatch):
    seen = []

    def recorded(run_pass):
        def run(graph):
            seen.append(run_pass(graph))
            return seen[-1]

        return run

    passes = pipeline.pipeline
    monkeypatch.setattr(pipeline, "pipeline", lambda *given: map(recorded, passes(*given)))
    npu.load(CHAIN, fusion=False).lower(INPUTS)
    seen = [after for before, after in pairwise(seen) if after is not before]
    filters = [next(n for n in graph.nodes if n.name == "conv").inputs[1] for graph in seen]
    assert [(desc.format.name, desc.dtype.name) for desc in filters] == [
        ("FRACTAL_Z", "float32"),
        ("FRACTAL_Z", "float16"),
        ("FRACTAL_Z", "float16"),
    ]
    assert [len(graph.nodes) for graph in seen] == [5, 5, 9]
