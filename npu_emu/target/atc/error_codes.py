"""The codes with which ATC reports a fault."""

from dataclasses import dataclass

from npu_emu.target.atc.sources import ASSUMED, MANUAL_9, SOURCE_9, Citation


@dataclass(frozen=True)
class ErrorCode:
    """`code` is what the user sees, and `source` is where that is known from."""

    code: str
    source: Citation


NO_PARSER = ErrorCode("E19010 (E13010 in CANN 9)", SOURCE_9)
SEVERAL_IMPORTS = ErrorCode("E16005", MANUAL_9)
INTERNAL = ErrorCode("E19999", SOURCE_9)
NO_INPUT_OR_OUTPUT = ErrorCode("E16001", SOURCE_9)
DUPLICATE_NAME = ErrorCode("E13009", SOURCE_9)
NO_KERNEL = ErrorCode("EZ3003", SOURCE_9)
SLOW_KERNEL = ErrorCode("W11001", MANUAL_9)
UNBOUND_SHAPE = ErrorCode("E10001", ASSUMED)
