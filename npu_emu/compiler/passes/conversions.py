"""Inserts a Cast or a TransData wherever a value is read in another form than it is made in."""

from collections import ChainMap
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from npu_emu.compiler.graph import Graph, Names, Node, Value
from npu_emu.compiler.graph.ir import map_subgraphs
from npu_emu.compiler.passes.target import Target
from npu_emu.layout import TensorDesc
from npu_emu.ops import Cast, Op, TransData
from npu_emu.target.numerics.dtypes import is_float


def insert_conversions(
    graph: Graph, target: Target, names: Names, earlier: Mapping[str, Node]
) -> Graph:
    """Readers that want the same form of a value share its conversion.

    A conversion stems from its first reader, or at an output from the value's producer.
    `earlier` has the producers of the graph's inputs, by value name, where those have one.
    """
    converter = _Converter(graph, target.weight_clip, names)
    producers = {value.name: node for node in graph.steps for value in node.results}
    outside = ChainMap(producers, earlier)  # type: ignore[arg-type]
    convert_subgraph = partial(insert_conversions, target=target, names=names, earlier=outside)
    for node in graph.steps:
        sources = tuple(v and converter.convert(v, node, node.onnx_name) for v in node.sources)
        op = node.op if isinstance(node.op, Op) else map_subgraphs(node.op, convert_subgraph)
        converter.steps.append(replace(node, op=op, sources=sources))

    def convert_output(value: Value) -> Value:
        prefix = producers[value.name].onnx_name if value.name in producers else None
        return converter.convert(value, outside.get(value.name), prefix)

    outputs = tuple(map(convert_output, graph.outputs))
    return replace(graph, steps=tuple(converter.steps), outputs=outputs)


class _Converter:
    """The steps of one graph so far, with the conversions among them."""

    def __init__(self, graph: Graph, clips_weights: bool, names: Names) -> None:
        self.steps: list[Node] = []
        self._clips_weights, self._names = clips_weights, names
        self._defined = {value.name: value for value in graph.values}
        self._converted: dict[tuple[str, Op], Value] = {}

    def convert(self, read: Value, owner: Node | None, prefix: str | None) -> Value:
        """The value that has the desc of `read`. Data moves in the narrower of the two dtypes.

        New nodes stem from `owner`, and are named after `prefix` or else after their source.
        """
        value, wanted = self._defined[read.name], read.desc
        if value.desc == wanted:
            return value
        insert = partial(self._insert, owner=owner, prefix=prefix)
        narrows = wanted.dtype.itemsize <= value.dtype.itemsize
        clips = narrows and value.is_weight and self._clips_weights and is_float(wanted.dtype)
        cast = Cast(wanted.dtype, clip=clips)
        if narrows and value.dtype != wanted.dtype:
            value = insert(cast, value, value.desc.with_dtype(wanted.dtype))
        if (moved := wanted.with_dtype(value.dtype)) != value.desc:
            value = insert(TransData.to(wanted), value, moved)
        return value if value.desc == wanted else insert(cast, value, wanted)

    def _insert(
        self, op: Op, source: Value, desc: TensorDesc, owner: Node | None, prefix: str | None
    ) -> Value:
        if (source.name, op) not in self._converted:
            assert owner, "a value that no node makes arrives in the model's own form"
            name = self._names.claim(f"{prefix or source.name}/{op.op_type}")
            result = Value(self._names.claim(f"{name}:0"), desc, source.is_weight)
            origins = owner.origins, owner.origin_types
            self.steps.append(Node(name, op, (source,), (result,), *origins, inserted=True))
            self._converted[source.name, op] = result
        return self._converted[source.name, op]
