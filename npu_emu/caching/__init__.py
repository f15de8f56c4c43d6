"""Keeps what tracing found on disk, so that a later process need not trace again."""

from npu_emu.caching.disk import DiskCache, is_storable

__all__ = ["DiskCache", "is_storable"]
