"""Every file is read and written through here, so one guard sees them all."""

from npu_emu._base.storage.documents import (
    document,
    plain_data,
    read_document,
    read_json,
    read_text,
    write_json,
)
from npu_emu._base.storage.guard import accessing, guarded, is_ours, protect, reserve
from npu_emu._base.storage.names import PathLike, expand_home, file_stems, shell_word
from npu_emu._base.storage.writing import scratch_folder, staged_folder, write_file

__all__ = [
    "PathLike",
    "accessing",
    "document",
    "expand_home",
    "file_stems",
    "guarded",
    "is_ours",
    "plain_data",
    "protect",
    "read_document",
    "read_json",
    "read_text",
    "reserve",
    "scratch_folder",
    "shell_word",
    "staged_folder",
    "write_file",
    "write_json",
]
