"""Published times of a device, each with what our formulas count for it."""

import json
import math
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import npu_emu as npu
from npu_emu import ops, tiling
from npu_emu.layout import TensorDesc
from npu_emu.ops.core.operands import Signature
from npu_emu.ops.core.registry import op_classes
from npu_emu.target.chips import Chip, find_chip
from npu_emu.tiling.cost.time import Formula, on_cubes, on_vector_cores
from npu_emu.tiling.estimating.estimation import kernels_of_operator
from npu_emu.tiling.plan.subject import as_shapes, bind
from npu_emu.tiling.timing.attention import tasks_of
from npu_emu.tiling.timing.constants import Constants
from npu_emu.tiling.timing.kernels import kernel_work, members_of
from npu_emu.tiling.timing.library import family_of, traffic_of
from npu_emu.tiling.timing.pipes import Runs
from npu_emu.tiling.timing.result import Time
from npu_emu.tiling.timing.vector_tiles import Loads, time_of_tiles
from npu_emu.tiling.timing.work import work_of
from tests.support.architectures import network

Fields = dict[str, Any]


class Record(NamedTuple):
    """One measured time.

    Attributes:
        source: "profiles" for a kernel inside a model, and "benchmarks" for all others.
        subject: its operator, or the name that it shares with the records that it is a variant of.
        extents: the sizes by which two records of one subject are similar; none if all are.
        problem: records that share it are rivals, which a user would rank.
        counts: the `Work` of each kernel, the `Tasks` of attention, or the `Formula` of a tiling.
        arguments: those for which `estimate` gives its time.
    """

    family: str
    source: str
    subject: str
    extents: tuple[int, ...]
    problem: str | None
    chip: Chip
    microseconds: float
    counts: Any
    arguments: Fields | None = None


@cache
def operators(folder: Path) -> list[Record]:
    """The library's kernels that the formulas cover. A convolution has its conversions too."""
    found = []
    for each in _read(folder, "timings", "records"):
        is_scored = each.get("score", True) or (each["op"] == "Conv2D" and "attrs" in each)
        if is_scored and each["op"] not in _TILED and (subject := _operator(each)):
            numerics = npu.Numerics(each["chip"].rstrip("?"), "must_keep_origin_dtype")
            found.append(_of_operator("benchmarks", each, *subject, numerics))
    for each in _read(folder, "profiles", "cases"):
        op = getattr(ops, each["op"])(**each["attrs"])
        given = list(map(TensorDesc, each["shapes"], each["dtypes"]))
        found.append(_of_operator("profiles", each, op, given, npu.Numerics(each["soc"], "origin")))
    return found


@cache
def tilings(folder: Path) -> list[Record]:
    found = []
    for each in _read(folder, "timings", "records"):
        if each["op"] in _TILED and each.get("score", True):
            chip, problem = find_chip(each["chip"].rstrip("?")), each["problem"]
            formula = _TILED[each["op"]](each, chip)
            # The copies come from one guide, and so do the squares that differ only in size.
            subject = each["source"] if "copy" in each["source"] or problem[0] == "p" else problem
            found.append(
                Record("tiling", "benchmarks", subject, (), problem, chip, each["us"], formula)
            )
    return found


@cache
def models(folder: Path) -> list[Record]:
    """All depths and sizes of one architecture are one subject, and so are all transformers."""
    load = cache(lambda name, size, soc: npu.load(network(name, size), soc=soc, fusion=True))
    found = []
    for each in _read(folder, "model_timings", "records"):
        model = load(each["model"], each["size"], each["chip"])
        [declared], chip = model.compiler.inputs, model.numerics.chip
        x = TensorDesc((each["batch"], *declared.shape[1:]), declared.dtype)
        nodes = model.lower(as_shapes(x)).nodes
        works = [work for node in nodes if (work := kernel_work(node, chip))]
        subject = each["model"].replace("bert", "vit")[:3]
        problem, time = f"{chip.name} at batch {each['batch']}", 1e6 * each["batch"] / each["fps"]
        arguments = {"model_or_op": model, "inputs": x}
        found.append(
            Record("model", "benchmarks", subject, (), problem, chip, time, works, arguments)
        )
    return found


def _read(folder: Path, name: str, key: str) -> list[Fields]:
    return json.loads((folder / "vectors" / f"{name}.json").read_text())[key]


def _of_operator(
    source: str, fields: Fields, op: ops.Op, inputs: Any, numerics: npu.Numerics
) -> Record:
    subject, warm, chip = bind(op, inputs, numerics), fields.get("warm", False), numerics.chip
    [main] = subject.nodes
    if isinstance(op, ops.PromptFlashAttention):
        family, counts = "attention", tasks_of(op, Signature(main.inputs, main.outputs), chip)
        sizes = op.sizes(*main.inputs)
        extents = sizes.batch * sizes.heads, sizes.queries, sizes.keys, sizes.depth
    else:
        family, counts = family_of(members_of(main)), []
        for node, is_warm in kernels_of_operator(subject, warm):
            members = members_of(node)
            counts.append(work_of(members, traffic_of(*members[0]), is_warm))
        # Rows and their length; for a product, also the length of the result's rows.
        x, y = main.inputs[0].origin_shape, main.outputs[0].origin_shape
        extents = math.prod(x[:-1]), x[-1], y[-1] if op.unit == "cube" else 1
    arguments = {"model_or_op": op, "inputs": inputs, "numerics": numerics, "warm": warm}
    return Record(family, source, op.op_type, extents, None, chip, fields["us"], counts, arguments)


def _operator(record: Fields) -> tuple[ops.Op, Any] | None:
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


def _tiled_matmul(record: Fields, chip: Chip) -> Formula:
    stated, (m, n, k1) = record["tiling"], record["tiling"]["l1"]
    sizes = {"M": record["m"], "N": record["n"], "K": record["k"]}

    def factor(order: str, usual: str) -> TensorDesc:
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
        budget=tiling.Budget(chip, double_buffer=stated["stages"] == 2),
    )
    node = plan.node()
    return on_cubes(node.schedule, node.budget, node.cores, node.stored)


def _tiled_add(record: Fields, chip: Chip) -> Formula:
    stated, x = record["tiling"], TensorDesc([record["elements"]], record["dtype"])
    budget = tiling.Budget(chip, double_buffer=stated["double_buffer"])
    flat = tiling.Flat(stated["cores"], stated["tile"])
    node = tiling.make_plan(ops.Add(), [x, x], flat=flat, budget=budget).node()
    return on_vector_cores(node.schedule, budget, node.cores)


def _copy(record: Fields, chip: Chip) -> Formula:
    """No operator only loads, so these go to the formula itself."""
    (height, width), (rows, columns) = record["shape"], record["tiling"]["tile"]
    whole, tile = 2 * height * width, 2 * rows * columns
    count, cores = -(-record["reads"] * whole // tile), record["tiling"]["cores"]
    runs, miss = Runs(2 * columns, 2 * width), record["hbm_reads"] * whole / (count * tile)

    def formula(constants: Constants) -> Time:
        """There may be millions of tiles, but each wave of them after the first adds the same."""

        def time_of(waves: int) -> float:
            tiles = waves * cores
            loads = Loads(np.full(tiles, tile), runs, miss * tiles * tile)
            arguments = np.arange(tiles) % cores, [loads], 0, np.zeros(tiles), chip
            return time_of_tiles(*arguments, double_buffer=True, constants=constants).microseconds

        first, second = time_of(1), time_of(2)
        return Time(first + (second - first) * (math.ceil(count / cores) - 1), {}, "tiling")

    return formula


_TILED = {"TiledMatmul": _tiled_matmul, "TiledAdd": _tiled_add, "Copy": _copy}
