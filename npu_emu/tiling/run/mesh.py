"""The devices that shards run on."""

import math
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from npu_emu._base.arguments import as_integer
from npu_emu._base.jax_internals import config_value
from npu_emu.errors import NpuEmuError, require

SHARDS = "shards"
MOST_CPU_DEVICES = 256

Devices = int | Mapping[str, int] | Mesh


def use_cpu_devices(count: int) -> None:
    """Make the CPU appear as `count` devices at least. Call it before JAX's first operation.

    Later it does nothing if that many devices exist, and raises if they do not.

    Args:
        count: the least number of devices.

    Examples:
        >>> import jax, npu_emu as npu
        >>> npu.use_cpu_devices(4)
        >>> len(jax.devices("cpu")) >= 4
        True
    """
    count = as_integer("the number of devices", count)
    require(count <= MOST_CPU_DEVICES, f"the CPU makes at most {MOST_CPU_DEVICES} devices")
    try:
        jax.config.update("jax_num_cpu_devices", max(count, config_value("jax_num_cpu_devices")))
    except RuntimeError:
        present = len(jax.local_devices(backend="cpu"))
        if present < count:
            raise NpuEmuError(
                f"JAX has already started with {present} CPU device(s); restart Python, or the "
                f"notebook's kernel, and call npu.use_cpu_devices({count}) first"
            ) from None


def as_mesh(devices: Devices, *, keep_axes: bool = False) -> Mesh:
    """That many devices, or those of a mesh in its order. They lie along one axis by default."""
    if isinstance(devices, Mesh):
        found, shape = devices.devices, dict(devices.shape)
    else:
        shape = mesh_shape(devices)
        found = _first_devices(math.prod(shape.values()))
    if not keep_axes:
        shape = {SHARDS: found.size}
    return Mesh(found.reshape(tuple(shape.values())), tuple(shape))


def mesh_shape(devices: Any) -> dict[str, int]:
    """The sizes by mesh axis, from a number of devices or from such sizes."""
    if not isinstance(devices, Mapping):
        return {SHARDS: as_integer("devices", devices)}
    require(devices, "a mesh needs an axis, as in {'data': 2, 'model': 4}")
    return {str(name): as_integer(f"the mesh axis {name!r}", n) for name, n in devices.items()}


def _first_devices(count: int) -> np.ndarray:
    found = jax.devices() if count <= jax.device_count() else jax.devices("cpu")
    require(
        count <= len(found),
        f"{count} devices are asked for, but JAX has {max(len(found), jax.device_count())}; "
        f"restart Python and call npu.use_cpu_devices({count}) before anything else",
    )
    return np.array(found[:count])
