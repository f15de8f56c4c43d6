"""The time of transfers among the devices of one server, each of which has a link to each other.

The constants are those of Huawei's simulator for the 910B. The one published measurement took
twice as long, so these times are lower bounds.
"""

from typing import Literal, NamedTuple

from npu_emu.tiling.timing.result import Time

_CALL_MICROSECONDS = 10
_LATENCY_MICROSECONDS = 0.5
_LINK_BYTES_A_MICROSECOND = 0.7 * 28_000


class Collective(NamedTuple):
    """The `devices` along `mesh_axis` exchange a tensor of `nbytes`, or halos of that size."""

    kind: Literal["all_reduce", "all_gather", "halo"]
    mesh_axis: str
    devices: int
    nbytes: int

    @property
    def time(self) -> Time:
        """An all-reduce is a reduce-scatter and an all-gather. In each, a link carries a shard."""
        rounds = 2 if self.kind == "all_reduce" else 1
        carried = self.nbytes if self.kind == "halo" else self.nbytes / self.devices
        each = _LATENCY_MICROSECONDS + carried / _LINK_BYTES_A_MICROSECOND
        microseconds = _CALL_MICROSECONDS + rounds * each
        return Time(microseconds, {"link": microseconds}, None)
