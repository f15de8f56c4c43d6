"""npu-emu tile"""

import math
import sys
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import Parameter

from npu_emu._base.reporting.reports import Listing, print_blocks
from npu_emu._base.storage import read_document
from npu_emu.cli.flags import ChipFlags, Common, ModelFlags
from npu_emu.cli.subject import OpFlags, find_subject
from npu_emu.cli.tile_flags import BufferFlags, CutFlags
from npu_emu.errors import require

_NO_DEFAULT = Parameter(show_default=False)


def tile(
    model_or_op: str,
    *,
    plan: Path | None = None,
    save_plan: Path | None = None,
    plan_only: Annotated[bool, _NO_DEFAULT] = False,
    must_fit: bool | None = None,
    sweep: Annotated[list[str] | None, _NO_DEFAULT] = None,
    actual: Annotated[list[Path] | None, _NO_DEFAULT] = None,
    junk: Annotated[bool, _NO_DEFAULT] = False,
    rtol: float | None = None,
    atol: float | None = None,
    intermediates: str | None = None,
    standard: Literal["A", "B", "C"] | None = None,
    cut: CutFlags = CutFlags(),
    buffers: BufferFlags = BufferFlags(),
    chip: ChipFlags = ChipFlags(),
    flags: ModelFlags = ModelFlags(),
    op_flags: OpFlags = OpFlags(),
    common: Common = Common(),
) -> int:
    """Plan tiles or shards, run them, and check the result against the whole run.

    Examples: `npu-emu tile model.onnx --devices 4`, or
    `npu-emu tile Conv2D --operand 1,40,28,28 --operand 64,40,3,3 --sizes H=8,K=16`

    Args:
        model_or_op: An ONNX file, or the name of an operator.
        plan: Use the plan in this file.
        save_plan: Write the plan to this JSON file.
        plan_only: Show the plan and its figures, and run nothing.
        must_fit: With =false, judge the arithmetic alone. By default a core's tiles must fit.
        sweep: Show the figures for these tile sizes, as in H=4,8,16 or L1:M=64,128, and rank
            them by time. Repeat it for more axes.
        actual: What a real kernel wrote, as .bin or .npy. Repeat it for more outputs.
        junk: Fill the padding with NaN; with --actual, ignore what its padding holds.
        rtol: In place of each node's own bound, allow atol + rtol |expected|.
        atol: By default, rtol times the typical size of the expected values.
        intermediates: What the kernel behind --actual holds in 16 bits, as for gradcheck.
        standard: Judge --actual by this acceptance standard of Huawei's.
    """
    from npu_emu import tiling
    from npu_emu.checks.tiling import check_tiling
    from npu_emu.tiling.run.mesh import mesh_shape

    require(
        not plan or (cut, buffers, sweep) == (CutFlags(), BufferFlags(), None),
        "--plan says how to cut and for which buffers, so leave out the flags for those",
    )
    require(
        not (plan_only or sweep)
        or not (actual or junk or intermediates or standard or (rtol, atol) != (None, None)),
        "--plan_only and --sweep run nothing, so leave out --actual, --junk, --rtol and --atol",
    )
    stored = read_document(plan, "plan", tiling.Plan._version) if plan else {}
    devices = (stored.get("mesh") or stored.get("devices")) if plan else cut.mesh_sizes
    if devices is not None:
        tiling.use_cpu_devices(math.prod(mesh_shape(devices).values()))
    common.start()
    # A model may need data to learn its sizes.
    needs_no_data = bool(plan_only or sweep) and bool(op_flags.operand)
    target, inputs, numerics = find_subject(
        model_or_op, chip, flags, op_flags, shapes_suffice=needs_no_data
    )
    budget = buffers.budget(numerics.chip)
    options: dict[str, Any] = {"budget": budget, "numerics": numerics}
    if sweep:
        require(
            save_plan is must_fit is None,
            "--sweep makes many plans, so leave out --save_plan and --must_fit",
        )
        records: Any = tiling.sweep(target, inputs, **cut.sweep_arguments(sweep), **options)
        facts = {"budget": str(budget or tiling.Budget(numerics.chip))}
        listing = Listing("sweep", facts, "tilings", list(records), records.notes, records.printed)
        return common.finish(listing)
    if plan:
        made = tiling.load_plan(plan, target, inputs, numerics=numerics)
    else:
        made = tiling.make_plan(target, inputs, **cut.arguments(), **options)
    made = made if must_fit is None else made.judging_fit(must_fit)
    if save_plan:
        made.save(save_plan)
    if plan_only:
        return common.finish(made)
    report = check_tiling(
        target,
        inputs,
        plan=made,
        actual=actual,
        junk=junk,
        rtol=rtol,
        atol=atol,
        intermediates=intermediates,
        standard=standard,
    )
    if len(made.nodes) == 1:
        print_blocks([*made.judging_fit(False)._blocks(), ""], sys.stdout)
    return common.finish(report)
