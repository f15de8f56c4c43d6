"""The edits that need no data, in their order."""

from npu_emu.editing.drafting import housekeeping
from npu_emu.editing.drafting.draft import Draft, Uncured
from npu_emu.editing.drafting.rules import sweep
from npu_emu.editing.int8.qdq import convert_qdq
from npu_emu.editing.opsets.choice import choose_opset
from npu_emu.editing.opsets.lowering import lower_opset
from npu_emu.editing.opsets.raising import raise_opset, standard_opset
from npu_emu.editing.precision.narrowing import narrow_int64
from npu_emu.editing.rewrites import RULES, ai_core, selection
from npu_emu.frontend.onnx_io.file import ModelLike, path_of, read_proto
from npu_emu.frontend.onnx_io.text import with_text_names
from npu_emu.frontend.options import Options
from npu_emu.target.atc.parsers import PARSED_OPSETS, PROMISED_OPSETS
from npu_emu.target.atc.shape_flags import parse_input_shape
from npu_emu.target.atc.shapes import InputShapes
from npu_emu.target.chips import Chip


def rewrite(
    model: ModelLike, options: Options, shapes_only: bool = False
) -> tuple[Draft, list[Uncured]]:
    """The new model, and the nodes that hold it at an opset which ATC does not parse."""
    proto, chip = with_text_names(read_proto(model)), options.chip
    draft = Draft(raise_opset(proto), path_of(model), shapes_only)
    flags, _ = options.atc_flags("")
    input_shapes = InputShapes(parse_input_shape(flags.get("input_shape", ""))).extents
    if draft.opset != (own := standard_opset(proto)) and own:
        draft.note("opset", "", f"the opset is raised from {own} to {draft.opset}")
    housekeeping.note_what_reading_did(draft, proto)
    housekeeping.make_names_listable(draft)
    housekeeping.separate_weights_from_inputs(draft)
    housekeeping.remove_dead_nodes(draft)
    housekeeping.move_custom_nodes(draft)
    draft.target = choose_opset(draft)
    with housekeeping.bound_shapes(draft, input_shapes):
        obstacles = _rewrite_nodes(draft, chip)
        if obstacles and draft.target < PARSED_OPSETS[-1] <= draft.opset:
            draft.target = PARSED_OPSETS[-1]
            obstacles = _rewrite_nodes(draft, chip)
    housekeeping.remove_leftovers(draft)
    return draft, obstacles


def _rewrite_nodes(draft: Draft, chip: Chip) -> list[Uncured]:
    if draft.opset >= PROMISED_OPSETS[0]:  # The rules write nodes in no older form.
        sweep(draft, [*RULES, *ai_core.rules_for(chip)])
        convert_qdq(draft)
        housekeeping.remove_leftovers(draft)
        narrow_int64(draft, chip)
        sweep(draft, [selection.WIDE_INDICES])
    return lower_opset(draft)
