"""A matrix product takes in its bias, which is then added before the one rounding."""

from collections.abc import Sequence
from dataclasses import replace

from npu_emu.compiler.graph import Graph, Names, Node, Value
from npu_emu.compiler.graph.rewrite import Pattern, replace_nodes
from npu_emu.compiler.passes.fusion.rules import Fuser, FusionRule, expect
from npu_emu.ops import Add, BatchMatMulV2, MatMulV2, Op
from npu_emu.target.numerics.dtypes import is_float

BIAS_PASS = "MatMulBiasAddFusionPass"


def split_gemms(graph: Graph, names: Names, keeps_vectors: bool) -> Graph:
    """ATC parses a Gemm as a product and an Add, and only a vector joins the product again."""

    def split(node: Node) -> Sequence[Node]:
        (a, b, addend), [result] = node.reads, node.results
        if keeps_vectors and addend.shape == result.shape[-1:]:
            return [node]
        product = Value(names.claim(f"{node.name}:product"), result.desc)
        return [
            replace(node, sources=(a, b), results=(product,), onnx_outputs=()),
            replace(
                node, name=names.claim(f"{node.name}/Add"), op=Add(), sources=(product, addend)
            ),
        ]

    gemms = (n for n in graph.nodes if isinstance(n.op, MatMulV2) and len(n.reads) == 3)
    return replace_nodes(graph, {node.name: split(node) for node in gemms if _gives_floats(node)})


def _gives_floats(node: Node) -> bool:
    return is_float(node.results[0].dtype)


def _take_in_bias(fuser: Fuser) -> Node | None:
    product, bias = fuser.match.nodes["product"], fuser.match["bias"]
    assert isinstance(product.op, Op)
    is_vector = bias.shape == product.results[0].shape[-1:]
    if not is_vector and bias.desc.size != product.results[0].shape[-1]:
        return None
    expect(is_vector, f"its bias has the shape {list(bias.shape)}, and not rank 1")
    return fuser.match.fuse(product.op, *product.reads, bias, main=product)


_PRODUCT = Pattern(
    (MatMulV2, BatchMatMulV2),
    name="product",
    where=lambda node: len(node.reads) == 2 and _gives_floats(node),
)
RULES = [FusionRule(BIAS_PASS, Pattern(Add, _PRODUCT, "bias", commutes=True), _take_in_bias)]
