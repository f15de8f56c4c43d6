"""Where the facts come from. None was checked with ATC itself or on a device."""

from dataclasses import dataclass
from typing import Literal

Standing = Literal["read", "unverified", "assumed"]


@dataclass(frozen=True)
class Citation:
    """The release that a fact is from, and how far it can be trusted."""

    release: str
    standing: Standing


SOURCE_9 = Citation("CANN 9 sources", "read")
TOOLKIT_8 = Citation("CANN 8.1 toolkit", "read")
USER_REPORT = Citation("a user's report", "unverified")
MANUAL_9 = Citation("CANN 9 manual", "read")
MANUAL_8 = Citation("CANN 8 manual", "read")
MANUAL_5 = Citation("CANN 5 manual", "read")
SOURCE_2022 = Citation("CANN sources of 2022", "unverified")
ASSUMED = Citation("CANN 9", "assumed")
