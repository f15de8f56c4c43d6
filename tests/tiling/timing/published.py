"""Published times, each with our estimate of it, which goes through the public calls if it can."""

import json
from functools import cache
from typing import NamedTuple

import numpy as np

import npu_emu as npu
from npu_emu import ops, tiling
from npu_emu.layout import TensorDesc
from npu_emu.ops.core.registry import op_classes
from npu_emu.target.chips import find_chip
from npu_emu.tiling.timing.memory import Runs
from npu_emu.tiling.timing.vector_tiles import Loads, time_of_tiles
from tests.support.architectures import network


class Case(NamedTuple):
    family: str
    problem: str | None
    measured: float
    estimated: float
    record: dict

    @property
    def error(self):
        return abs(self.estimated / self.measured - 1)


def tiled_matmul(record, soc):
    stated, (m, n, k1) = record["tiling"], record["tiling"]["l1"]
    sizes = {"M": record["m"], "N": record["n"], "K": record["k"]}

    def factor(order, usual):
        if order == "NZ":
            return TensorDesc([sizes[axis] for axis in usual], record["dtype"], format="FRACTAL_NZ")
        return TensorDesc([sizes[axis] for axis in order], record["dtype"])

    levels = {
        "L1": {"M": m, "N": n, "Ka": stated.get("ka", k1), "Kb": k1},
        "L0": {"K": stated["k0"]},
    }
    if "region" in stated:
        levels["core"] = {axis: -(-size // 16) * 16 for axis, size in zip("MN", stated["region"])}
    plan = tiling.make_plan(
        ops.MatMulV2(record["a"] == "KM", record["b"] == "NK"),
        [factor(record["a"], "MK"), factor(record["b"], "KN")],
        levels=levels,
        cores=stated["cores"],
        swizzle=stated.get("swizzle"),
        split_k=stated.get("split_k"),
        budget=tiling.Budget(soc, double_buffer=stated["stages"] == 2),
    )
    return plan.node().figures.microseconds


def tiled_add(record, soc):
    stated, x = record["tiling"], TensorDesc([record["elements"]], record["dtype"])
    budget = tiling.Budget(soc, double_buffer=stated["double_buffer"])
    flat = tiling.Flat(stated["cores"], stated["tile"])
    return tiling.make_plan(ops.Add(), [x, x], flat=flat, budget=budget).node().figures.microseconds


def copy(record, soc):
    """No operator only loads, so these go to the formula itself."""
    (height, width), (rows, columns) = record["shape"], record["tiling"]["tile"]
    whole, tile = 2 * height * width, 2 * rows * columns
    count, cores = -(-record["reads"] * whole // tile), record["tiling"]["cores"]
    loads = Loads(np.full(count, tile), Runs(2 * columns, 2 * width), record["hbm_reads"] * whole)
    arguments = np.arange(count) % cores, [loads], 0, np.zeros(count), find_chip(soc)
    return time_of_tiles(*arguments, double_buffer=True).microseconds


def operator(record):
    """The operator and its inputs; None for one that the project lacks."""
    name, attributes = record["op"], record.get("attrs", {})
    given = [s and TensorDesc(s, d) for s, d in zip(record["shapes"], record["dtypes"])]
    match name:
        case "AddRmsNormDynamicQuant":
            return None
        case "MatMul":
            return ops.MatMulV2(), given
        case "SoftmaxV2":
            return ops.SoftmaxV2([attributes["dim"]]), given
        case "Transpose":
            return ops.Transpose(attributes["perm"]), given
        case "Conv2D":
            strides, dilations = ((1, 1, *attributes[key]) for key in ("strides", "dilations"))
            return ops.Conv2D(strides, attributes["pads"], dilations), given
        case "FusedInferAttentionScore":
            heads = {"num_heads": given[0].shape[2], "num_key_value_heads": given[1].shape[2]}
            is_causal = attributes["is_causal"]
            op = ops.PromptFlashAttention(input_layout="BSND", sparse_mode=3 * is_causal, **heads)
            return op, [*given, None, TensorDesc((2048, 2048), bool) if is_causal else None]
        case "QuantBatchMatmulV3":
            dtype = {"float16": 1, "int8": 2, "int32": 3, "bfloat16": 27}[
                attributes["output_dtype"]
            ]
            return ops.QuantBatchMatmulV3(dtype=dtype), given[:3]
        case "WeightQuantBatchMatmulV2":
            return ops.WeightQuantBatchMatmulV2(), given[:3]
        case "GroupedMatmul":
            transposed = attributes["transpose_weight"]
            op = ops.GroupedMatmul(split_item=2, group_type=0, transpose_weight=transposed)
            groups = TensorDesc([len(attributes["group_list"])], "int64")
            return op, {"x": given[0], "weight": given[1], "group_list": groups}
        case "SwiGlu" | "MoeGatingTopKSoftmax" | "RmsNorm" | "DynamicQuant":
            return getattr(ops, name)(**attributes), given
    return op_classes()[name](), given


@cache
def kernels(folder):
    """The records that the formulas cover, and the convolutions with their conversions."""
    cases, tiled = [], {"TiledMatmul": tiled_matmul, "TiledAdd": tiled_add, "Copy": copy}
    for record in json.loads((folder / "vectors/timings.json").read_text())["records"]:
        soc = record["chip"].rstrip("?")
        if not record.get("score", True) and not (record["op"] == "Conv2D" and "attrs" in record):
            continue
        if record["op"] in tiled:
            family, time = "tiling", tiled[record["op"]](record, soc)
        elif subject := operator(record):
            numerics = npu.Numerics(soc, "must_keep_origin_dtype")
            found = npu.estimate(*subject, numerics=numerics, warm=record.get("warm", False))
            family, time = found.family, found.microseconds
        else:
            continue
        cases.append(Case(family, record.get("problem"), record["us"], time, record))
    return cases


@cache
def models(folder):
    load = cache(lambda name, size, soc: npu.load(network(name, size), soc=soc, fusion=True))
    cases = []
    for record in json.loads((folder / "vectors/model_timings.json").read_text())["records"]:
        model = load(record["model"], record["size"], record["chip"])
        [declared] = model.compiler.inputs
        x = TensorDesc((record["batch"], *declared.shape[1:]), declared.dtype)
        measured = 1e6 * record["batch"] / record["fps"]
        problem = f"{record['chip']} at batch {record['batch']}"
        cases.append(Case("model", problem, measured, npu.estimate(model, x).microseconds, record))
    return cases


def pairs_in_order(cases):
    """For each two variants of a problem that are over 5% apart: whether we rank them rightly."""
    return [
        faster.estimated < slower.estimated
        for faster in cases
        for slower in cases
        if faster.problem and faster.problem == slower.problem
        if slower.measured > 1.05 * faster.measured
    ]
