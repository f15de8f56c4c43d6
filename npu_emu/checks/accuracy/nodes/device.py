"""Sets the tensors that a real device dumped against the emulation's."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from npu_emu._base.arguments import as_path
from npu_emu._base.storage import PathLike
from npu_emu.checks.accuracy.nodes.layers import Port
from npu_emu.checks.data.dump_names import Members, NodeNames
from npu_emu.checks.data.dumps import Dump, DumpFile, find_dumps, read_dump
from npu_emu.checks.metrics import Metrics, measure
from npu_emu.errors import NpuEmuError, blame, require
from npu_emu.layout import Tensor
from npu_emu.layout.tensor import to_numpy
from npu_emu.target.numerics.dtypes import is_float

_CONVERSIONS = ("Cast", "TransData", "Transpose", "TransposeD")


@dataclass(frozen=True)
class DeviceTensor:
    """`metrics` sets the device against the emulation."""

    node: str
    output: int
    file: str
    metrics: Metrics
    emulation_agrees: bool

    @property
    def is_suspect(self) -> bool:
        return self.emulation_agrees and not self.metrics.agree


@dataclass(frozen=True)
class _DeviceOp:
    file: DumpFile
    dump: Dump
    members: Members

    @property
    def is_conversion(self) -> bool:
        """Whether the compiler put it before or after a node, to change a layout or a dtype."""
        inserted = self.file.op_type in _CONVERSIONS or self.dump.op_name.startswith("trans_")
        return inserted and not self.members.nodes


@dataclass(frozen=True)
class _Claim:
    """A dumped output that may hold a node's. `is_stated` if the header names that node."""

    op: _DeviceOp
    index: int
    is_stated: bool


class DeviceCheck:
    """Listens to a `LayerComparison`, and reads each payload when the emulation gets there."""

    def __init__(self, folder: PathLike, nodes: Collection[str]) -> None:
        self.matched: list[DeviceTensor] = []
        self.errors: list[str] = []
        self._folder, self._names = as_path("dump", folder), NodeNames(nodes)
        ops = self._read_ops()
        self._unmatched = {(op.file, at) for op in ops for at in range(len(op.dump.outputs))}
        claims: dict[Port, list[_Claim]] = defaultdict(list)
        last_work: dict[tuple[str, str], DumpFile] = {}
        for op in _first_runs(ops):
            for port, claim in self._claims(op):
                claims[port].append(claim)
            last_work |= {(op.file.step, node): op.file for node in op.members.nodes}
        self._waiting = {
            port: _results(rivals, last_work.get((rivals[0].op.file.step, port[0])))
            for port, rivals in claims.items()
        }

    @property
    def unmatched(self) -> list[str]:
        return sorted(f"{self._label(file)} (output {index})" for file, index in self._unmatched)

    def __call__(self, port: Port, tensor: Tensor, so_far: Metrics | None) -> None:
        for claim in self._waiting.pop(port, ()):
            file, dumped = claim.op.file, claim.op.dump.outputs[claim.index]
            self._unmatched.remove((file, claim.index))
            try:
                with blame(f"{file.path} does not fit output {port[1]} of node {port[0]!r}"):
                    # The last op of a TopK, say, may be the one that casts its indices.
                    is_other = is_float(dumped.dtype) != is_float(tensor.desc.dtype)
                    if is_other and claim.op.members.is_expanded and not claim.is_stated:
                        self._unmatched.add((file, claim.index))
                        continue
                    metrics = measure(dumped.origin_array(tensor.desc), to_numpy(tensor))
            except NpuEmuError as error:
                self.errors.append(str(error))
            else:
                agrees = bool(so_far and so_far.agree)
                self.matched.append(DeviceTensor(*port, self._label(file), metrics, agrees))

    def _read_ops(self) -> list[_DeviceOp]:
        files, ops = find_dumps(self._folder), []
        require(files, f"{self._folder} holds no dump files")
        for file in files:
            try:
                dump = read_dump(file.path)
            except NpuEmuError as error:
                self.errors.append(str(error))
                continue
            readings = map(self._names.members, (dump.op_name, file.op_name))
            ops.append(_DeviceOp(file, dump, next((m for m in readings if m.nodes), Members())))
        return ops

    def _claims(self, op: _DeviceOp) -> list[tuple[Port, _Claim]]:
        claims = []
        for index, tensor in enumerate(op.dump.outputs):
            original, original_index = tensor.original
            stated = self._names.members(original)
            if stated.gives_last:
                is_plain = self._names.node(original) is not None
                claims.append(((stated.nodes[-1], original_index), _Claim(op, index, is_plain)))
            elif op.members.gives_last:
                claims.append(((op.members.nodes[-1], index), _Claim(op, index, False)))
        return claims

    def _label(self, file: DumpFile) -> str:
        return str(file.path.relative_to(self._folder))


def _first_runs(ops: Sequence[_DeviceOp]) -> list[_DeviceOp]:
    """An op that comes again belongs to a later step, which had other inputs."""
    first: dict[object, _DeviceOp] = {}
    for op in ops:
        names = op.dump.op_name, op.file.op_name
        first.setdefault((op.file.op_type, names) if any(names) else op.file, op)
    return list(first.values())


def _results(claims: Sequence[_Claim], last_work: DumpFile | None) -> list[_Claim]:
    """Those of the claims on one output that hold it, given the last op that works for its node.

    A node may expand into several ops, and the conversions of its operands carry its name just as
    those of its result do. So the result is that of the last op, and of the conversions after it.
    """
    claims = [claim for claim in claims if claim.op.file.step == claims[0].op.file.step]
    own = [claim for claim in claims if not claim.op.is_conversion][-1:]
    conversions = [claim for claim in claims if claim.op.is_conversion]
    if not (own or last_work):
        return conversions[-1:]
    finished = max(filter(None, [last_work, *(claim.op.file for claim in own)]))
    return [
        *(claim for claim in own if claim.is_stated or claim.op.file == finished),
        *(claim for claim in conversions if claim.op.file > finished),
    ]
