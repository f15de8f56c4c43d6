from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
from onnx.helper import make_node

import npu_emu as npu
from tests.support.oracle import make_model

X = np.float32([1, -2])
RELU = npu.ops.Relu()
PROTO = make_model([make_node("Neg", ["x"], ["y"], "neg")], {"x": X})

SLIPS = [
    ("saturate", lambda: npu.Numerics(saturate="false")),
    ("hf32_conv", lambda: npu.Numerics(hf32_conv="off")),
    ("hf32_matmul", lambda: npu.Numerics(hf32_matmul=["no"])),
    ("mixlist", lambda: npu.Numerics(mixlist="mix.json")),
    ("strict", lambda: npu.load(PROTO, strict="false")),
    ("weight_clip", lambda: npu.load(PROTO, weight_clip="0")),
    ("keep_dtype", lambda: npu.load(PROTO, keep_dtype=Path("keep.cfg"))),
    ("keep_dtype", lambda: npu.load(PROTO, keep_dtype=True)),
    ("keep_dtype", lambda: npu.load(PROTO, keep_dtype=[["neg"]])),
    ("outputs", lambda: npu.load(PROTO, outputs=[0])),
    ("output_dtype", lambda: npu.load(PROTO, output_dtype=["fp16"])),
    ("model", lambda: npu.load("a\0.onnx")),
    ("model", lambda: npu.save_nodes(PROTO, X, "s", "neg")),
    ("first", lambda: npu.save_nodes(npu.load(PROTO), X, "s", ["neg"])),
    ("folder", lambda: npu.save_nodes(npu.load(PROTO), X, None, "neg")),
    ("path", lambda: npu.read_tensor(X)),
    ("path", lambda: npu.read_tensor("a\0.npy")),
    ("origin_shape", lambda: npu.read_tensor("x.bin", origin_shape=4, dtype="float32")),
    ("origin_shape", lambda: npu.read_tensor("x.npy", "NC1HWC0", "1,3,8,8")),
    ("groups", lambda: npu.read_tensor("dump", groups=None)),
    ("name", lambda: npu.read_tensor("dump", name=0)),
    ("subject", lambda: npu.write_golden(npu.ops.Relu, [X], "g")),
    ("numerics", lambda: npu.write_golden(RELU, [X], "g", numerics="force_fp16")),
    ("seed", lambda: npu.write_golden(RELU, [X], "g", seed=None)),
    ("seed", lambda: npu.write_golden(RELU, [X], "g", seed=-1)),
    ("gradients", lambda: npu.write_golden(RELU, [X], "g", gradients="no")),
    ("folder", lambda: npu.write_golden(RELU, [X], None)),
    ("results", lambda: npu.verify_golden("g", {"y": X})),
    ("rtol", lambda: npu.verify_golden("g", "r", rtol="1e-3")),
    ("atol", lambda: npu.verify_golden("g", "r", atol=np.nan)),
    ("zero_padding", lambda: npu.verify_golden("g", "r", zero_padding="false")),
    ("only", lambda: npu.verify_golden("g", "r", only=[0])),
    ("subject", lambda: npu.check_gradients(npu.ops.Relu, [X])),
    ("subject", lambda: npu.check_gradients(PROTO, [X])),
    ("no_gradient", lambda: npu.check_gradients(RELU, [X], no_gradient=0)),
    ("numerics", lambda: npu.check_gradients(RELU, [X], numerics="force_fp16")),
    ("rtol", lambda: npu.check_gradients(RELU, [X], rtol=np.inf)),
    ("seed", lambda: npu.check_gradients(RELU, [X], seed=0.5)),
    ("path", lambda: npu.load(PROTO).lower(X).save(None)),
]


@pytest.mark.parametrize(("argument", "call"), SLIPS, ids=[name for name, _ in SLIPS])
def test_a_slip_names_its_argument(argument, call, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(npu.NpuEmuError, match=rf"^{argument}\b"):
        call()
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("kind", [bool, int, np.bool_, np.int64, np.array, jnp.array])
@pytest.mark.parametrize("truth", [False, True])
def test_numbers_serve_as_flags(kind, truth):
    names = "saturate", "hf32_conv", "hf32_matmul"
    numerics = npu.Numerics(**dict.fromkeys(names, kind(truth)))
    assert all(getattr(numerics, name) is truth for name in names)


@pytest.mark.parametrize(
    ("given", "dtype"),
    [(None, "float16"), ("neg", "float32"), ({"neg"}, "float32"), (np.array(["neg"]), "float32")],
)
def test_names_come_in_any_collection(given, dtype):
    nodes = npu.load(PROTO, keep_dtype=given).lower(X).nodes
    assert [node.outputs[0].dtype for node in nodes if node.name == "neg"] == [dtype]


def test_numpy_scalars_and_paths_serve_as_arguments(tmp_path):
    npu.write_golden(RELU, [X], tmp_path, gradients=0, seed=np.int64(3))
    assert npu.verify_golden(Path(tmp_path), str(tmp_path), rtol=np.float32(0), only="output").ok


def test_a_mix_list_is_given_as_its_file_holds_it():
    white = {"white-list": {"to-add": ["Exp"]}}
    dtypes = [
        npu.ops.Exp()(X, numerics=npu.Numerics(precision="mixed_float16", mixlist=given)).desc.dtype
        for given in (None, white)
    ]
    assert dtypes == [np.float32, np.float16]
