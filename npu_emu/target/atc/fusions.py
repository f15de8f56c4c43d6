"""ATC's fusion passes by name, and the switches that turn them off."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

from npu_emu._base.storage import PathLike, read_text
from npu_emu.errors import NpuEmuError, blame, require, require_known, unknown, warn

Section = Literal["GraphFusion", "UBFusion"]
Treatment = Literal["switchable", "always", "not modelled"]


@dataclass(frozen=True)
class FusionPass:
    """`release` is where its pattern was read. That of 2022 is an unverified copy."""

    section: Section
    treatment: Treatment
    release: str


def _passes(
    section: Section, treatment: Treatment, release: str, names: str
) -> dict[str, FusionPass]:
    return dict.fromkeys(names.split(), FusionPass(section, treatment, release))


PASSES = {
    **_passes("GraphFusion", "always", "CANN 9", "ConstantFoldingPass"),
    **_passes("GraphFusion", "always", "2022", "BatchNormBnInferFusionPass HostBNFusionPass"),
    **_passes("GraphFusion", "switchable", "CANN 9", "CastRemovePass FIXPIPEFUSIONPASS"),
    **_passes(
        "GraphFusion",
        "switchable",
        "CANN 8",
        "Conv2DTransposeBatchnormFusionPass V200RequantFusionPass",
    ),
    **_passes(
        "GraphFusion",
        "switchable",
        "2022",
        """ConvBatchnormFusionPass TBEConvAddFusion AConv2dMulFusion PadConv2dFusionPass
        MatMulBiasAddFusionPass MatmulCastFusionPass LayerNormONNXFusionPass
        LayerNormONNXMULFusionPass GeluONNXFusionPass GeluFusionPass SoftplusTanhMulPass
        Pow2SquareFusionPass RealDiv2MulsFusionPass CastCastFusionPass ForceFp16CastFusionPass""",
    ),
    **_passes(
        "GraphFusion",
        "not modelled",
        "2022",
        """AvgPoolV2FusionPass ZAttentionScoreFusionPass ZAttentionLnQKVONNXFusionPass
        AddLayerNormFusionPass AddRmsNormFusionGraphPass MulAddFusionPass""",
    ),
    **_passes(
        "UBFusion",
        "switchable",
        "2022",
        """TbeConvCommonRules0FusionPass TbeConvDoubleInFusionPass TbeConvSigmoidMulQuantFusionPass
        ConvClipByValueFusionPass TbeFullyconnectionElemwiseDequantFusionPass
        TbeBatchMatmulElementWiseFusionPass""",
    ),
    **_passes(
        "UBFusion", "switchable", "CANN 9", "TbeConvFixPipeFusionPass TbeMatmulFixPipeFusionPass"
    ),
    **_passes(
        "UBFusion",
        "not modelled",
        "CANN 9",
        "TbeConvCommonRules2FusionPass TbeAippCommonFusionPass TbeEltwiseFusionPass",
    ),
}

ALL_PASSES = frozenset(name for name, each in PASSES.items() if each.treatment != "not modelled")
UNSWITCHABLE = frozenset(name for name, each in PASSES.items() if each.treatment == "always")

_SECTIONS = "GraphFusion", "UBFusion"

Switch = tuple[str | None, str, bool]
"""A section, or None for any; the name of a pass, or ALL; and whether it is on."""


def enabled_passes(
    switches: Iterable[Switch], start: frozenset[str] = ALL_PASSES
) -> frozenset[str]:
    """`start` after `switches`, among which a named pass beats ALL."""
    enabled = set(start)
    for section, name, is_on in sorted(switches, key=lambda switch: switch[1] != "ALL"):
        names = {name}
        if name == "ALL":
            names = {each for each in ALL_PASSES if section in (None, PASSES[each].section)}
        elif name not in PASSES and not is_on:  # Whether or not ATC has it, it then does nothing.
            warn(f"{unknown('fusion pass', name, PASSES)} It is off here in any case")
        else:
            _require_honoured(section, name, is_on)
        enabled = enabled | names if is_on else enabled - names
    return frozenset(enabled | UNSWITCHABLE)


def flags_for(enabled: frozenset[str]) -> dict[str, str]:
    """The flags under which ATC runs these passes, and those that it always runs."""
    if enabled <= UNSWITCHABLE:
        return {"oo_level": "O1"}
    return {"optimization_switch": ";".join(f"{name}:off" for name in sorted(ALL_PASSES - enabled))}


def _require_honoured(section: str | None, name: str, is_on: bool) -> None:
    require_known("fusion pass", [name], PASSES)
    own = PASSES[name].section
    require(section in (None, own), f"{name} belongs under {own}, not under {section}")
    require(is_on or name not in UNSWITCHABLE, f"{name} cannot be switched off here")
    require(not is_on or name in ALL_PASSES, f"{name} is not modelled, so it cannot be switched on")


def read_switch_file(path: PathLike) -> list[Switch]:
    """A --fusion_switch_file: JSON, or a line `Pass:off` for each pass."""
    text = read_text(path)
    if text.lstrip().startswith("{"):
        with blame(str(path)):
            return _consistent(_json_switches(text))
    switches = []
    for number, line in enumerate(text.splitlines(), 1):
        if entry := line.partition("#")[0].strip():
            with blame(f"{path}, line {number}"):
                switches.append(parse_switch(entry))
    with blame(str(path)):
        return _consistent(switches)


def parse_switch(entry: str) -> Switch:
    name, colon, state = (part.strip() for part in entry.partition(":"))
    require(colon and name.isidentifier(), f"a switch looks like Pass:off, unlike {entry!r}")
    return None, name, _is_on(name, state)


def _json_switches(text: str) -> Iterator[Switch]:
    try:
        content = json.loads(text, object_pairs_hook=tuple)
    except (ValueError, RecursionError) as error:
        raise NpuEmuError(f"it is not valid JSON: {error}") from None
    for key, sections in _members(content):
        require_known("key", [key], ["Switch"])
        for section, states in _members(sections):
            require_known("section", [section], _SECTIONS)
            for name, state in _members(states):
                yield section, name.strip(), _is_on(name, state)


def _members(content: Any) -> tuple[tuple[str, Any], ...]:
    shape = '{"Switch": {"GraphFusion": {"Pass": "off"}, "UBFusion": {"ALL": "on"}}}'
    require(isinstance(content, tuple), f"a switch file looks like {shape}")
    return content


def _is_on(name: str, state: object) -> bool:
    word = state.strip().lower() if isinstance(state, str) else state
    require(word in ("on", "off"), f"{name} is switched on or off, not {state!r}")
    return word == "on"


def _consistent(switches: Iterable[Switch]) -> list[Switch]:
    states: dict[tuple[str | None, str], bool] = {}
    for section, name, is_on in switches:
        require(states.setdefault((section, name), is_on) == is_on, f"{name} is both on and off")
    return [(*key, is_on) for key, is_on in states.items()]
