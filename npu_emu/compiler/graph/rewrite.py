"""Finds patterns of nodes in a graph, and replaces them.

biased = Pattern(ops.Add, Pattern(ops.MatMulV2, "a", "b", name="product"), "bias")
rewrite(graph, biased, lambda m, _: [m.fuse(ops.MatMulV2(), m["a"], m["b"], m["bias"])])
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from npu_emu.compiler.graph.analysis import UseIndex
from npu_emu.compiler.graph.ir import Graph, Node, Value, merged_provenance
from npu_emu.ops import Op


class Pattern:
    """A node whose operator is an `op`, and what feeds each of its inputs.

    Args:
        inputs: a pattern for the node that makes an input, or a name for any value. A name that
            is used twice stands for the same value. Further inputs may be anything.
        name: under which the match lists the node.
        commutes: whether two inputs may come in either order.
        in_any_position: whether its one input may also be the node's second.
        where: a further condition on the node.
    """

    def __init__(
        self,
        op: type[Op] | tuple[type[Op], ...],
        *inputs: "Pattern | str",
        name: str = "",
        commutes: bool = False,
        in_any_position: bool = False,
        where: Callable[[Node], bool] = lambda node: True,
    ) -> None:
        self.op, self.name, self.where = op, name, where
        self.orders: list[Sequence[Pattern | str | None]] = [inputs]
        if commutes:
            self.orders.append(inputs[::-1])
        if in_any_position:
            self.orders.append((None, *inputs))


@dataclass(frozen=True)
class Match:
    """The nodes that fit a pattern, in running order, and those nodes and values that it names."""

    members: tuple[Node, ...] = ()
    nodes: Mapping[str, Node] = field(default_factory=dict)
    values: Mapping[str, Value] = field(default_factory=dict)

    def __getitem__(self, name: str) -> Value:
        return self.values[name]

    @property
    def root(self) -> Node:
        return self.members[-1]

    def fuse(
        self, op: Op, *sources: Value | None, main: Node | None = None, name: str = ""
    ) -> Node:
        """A node that gives the root's results, and stems from all that the members stem from.

        Unless it has a `name`, it takes that of `main`, by default the first member.
        """
        main = main or self.members[0]
        provenance = merged_provenance([main, *self.members], self.root.results)
        return replace(self.root, name=name or main.name, op=op, sources=sources, **provenance)


Replacement = Callable[[Match, UseIndex], Sequence[Node] | None]
"""Gives the nodes that take the place of a match, or None to leave it."""


def matches(pattern: Pattern, root: Node, index: UseIndex) -> Iterator[Match]:
    """Each way in which `pattern` fits the nodes that end at `root`."""
    for match in _extended(Match(), pattern, root, index):
        members = {node.name: node for node in match.members}.values()
        yield replace(match, members=tuple(sorted(members, key=index.position)))


def escaping(match: Match, index: UseIndex) -> list[Value]:
    """The inner results that something outside the match reads, which a replacement would lose."""
    inside = {node.name for node in match.members}
    return [
        value
        for node in match.members[:-1]
        for value in node.results
        if index.is_result(value) or any(user.name not in inside for user in index.users(value))
    ]


def rewrite(graph: Graph, pattern: Pattern, replacement: Replacement) -> Graph:
    """`graph` with its matches replaced. Of two that overlap, the earlier one is taken.

    A match with an `escaping` value stays, though `replacement` is shown it.
    """
    roots = [node for node in graph.steps if isinstance(node.op, pattern.op)]
    if not roots:
        return graph
    index = UseIndex(graph)
    edits: dict[str, Sequence[Node]] = {}
    for root in roots:
        for match in matches(pattern, root, index):
            if any(node.name in edits for node in match.members):
                continue
            if (nodes := replacement(match, index)) is not None and not escaping(match, index):
                edits |= {node.name: () for node in match.members} | {root.name: nodes}
    return replace_nodes(graph, edits)


def replace_nodes(graph: Graph, edits: Mapping[str, Sequence[Node]]) -> Graph:
    """`graph` with the nodes of `edits`, by name, each replaced by any number of others."""
    steps = (new for node in graph.steps for new in edits.get(node.name, (node,)))
    return replace(graph, steps=tuple(steps))


def _extended(match: Match, pattern: Pattern, node: Node, index: UseIndex) -> Iterator[Match]:
    if not (isinstance(node.op, pattern.op) and pattern.where(node)):
        return
    if match.nodes.get(pattern.name, node) is not node:
        return
    named = {pattern.name: node} if pattern.name else {}
    match = Match((*match.members, node), {**match.nodes, **named}, match.values)
    for inputs in pattern.orders:
        if len(inputs) <= len(node.sources):
            yield from _with_inputs(match, list(zip(inputs, node.sources)), index)


def _with_inputs(
    match: Match, pending: Sequence[tuple[Pattern | str | None, Value | None]], index: UseIndex
) -> Iterator[Match]:
    if not pending:
        yield match
        return
    (wanted, value), *rest = pending
    if wanted is None:
        yield from _with_inputs(match, rest, index)
    elif value is None:
        return
    elif isinstance(wanted, str):
        if match.values.get(wanted, value).name == value.name:
            bound = replace(match, values={**match.values, wanted: value})
            yield from _with_inputs(bound, rest, index)
    elif (producer := index.producer(value)) and producer.results[0].name == value.name:
        for partial in _extended(match, wanted, producer, index):
            yield from _with_inputs(partial, rest, index)
