"""The nodes that a user names as a chain, as one region."""

from npu_emu.compiler.graph import Graph, Node, Region
from npu_emu.compiler.graph.analysis import UseIndex
from npu_emu.compiler.graph.region import as_region, takes_indices
from npu_emu.compiler.graph.rewrite import replace_nodes
from npu_emu.errors import NpuEmuError, require, require_known
from npu_emu.ops import Op


def with_chain(graph: Graph, first: str, last: str) -> Graph:
    """`graph` with the nodes from `first` to `last` as one node, named "<first>..<last>"."""
    members = _members(graph, first, last)
    region = as_region(f"{first}..{last}", members, members[-1].results[:1], rounds_each_node=True)
    return replace_nodes(graph, {member.name: () for member in members} | {last: [region]})


def chain_ends(node: Node, original: Graph) -> tuple[str, str]:
    """The names of the first and the last of the nodes that the region `node` stands for."""
    assert isinstance(node.op, Region)
    index, outside = UseIndex(original), node.op.body.inputs
    first = last = index.producer(node.results[0])
    for member in node.op.body.steps[:0:-1]:
        assert first
        fed = (v for v, inner in zip(first.reads, member.reads) if inner not in outside)
        first = index.producer(next(fed))
    assert first
    assert last
    return first.name, last.name


def _members(graph: Graph, first: str, last: str) -> list[Node]:
    nodes, index = {node.name: node for node in graph.nodes}, UseIndex(graph)
    require_known("node", (first, last), nodes)
    members = [nodes[first]]
    while True:
        node = members[-1]
        passed, *others = node.results
        if not isinstance(node.op, Op):
            raise NpuEmuError(f"a chain cannot hold the control flow of {node.name!r}")
        require(
            not any(index.users(value) or index.is_result(value) for value in others),
            f"a chain passes on one tensor, but several outputs of {node.name!r} are used",
        )
        require(
            len(members) == 1 or not takes_indices(node.op),
            f"{node.name!r} takes indices, so it can only be the first node of a chain",
        )
        if node.name == last:
            return members
        users = index.users(passed)
        if len(users) != 1 or index.is_result(passed):
            also = " and is a model output" if index.is_result(passed) else ""
            raise NpuEmuError(
                f"no chain leads from {first!r} to {last!r}: each node must feed the next one "
                f"alone, but the result of {node.name!r} is read by {len(users)} nodes{also}"
            )
        members.append(users[0])
