"""Every constant that was fitted to measured times. `benchmarks.device_times` fits them again."""

from typing import NamedTuple

from npu_emu.target.chips import Chip

STARTS = "flat_start", "broadcast_start", "rows_start", "softmax_start", "cube_start"


class Constants(NamedTuple):
    """The fitted constants of the formulas. Cycles are those of one core.

    Attributes:
        flat_start: the cycles that an elementwise kernel takes to start on one core.
        broadcast_start: those of one that broadcasts.
        rows_start: those of one that works row by row.
        softmax_start: those of a softmax, which goes over each row three times.
        cube_start: those of a cube kernel.
        core_start: what each further core adds, as the cores are started one after another.
        code_fetch: and the share of the kernel's start that it adds, as it fetches the same code.
        elements_for_a_core: an elementwise kernel takes one more core for so many.
        in_l2: the share of a kernel's inputs, weights aside, that it finds in L2 if they fit.
        usable_l2: the share of L2 that one kernel's operands can fill.
        vector_slowdown: the time of a kernel's vector instructions over that which we count.
        reduction: the cycles for which a row waits for each of its sums or maxima.
        batched_row: shorter rows share that wait, up to so many elements.
        lone_row: the cycles of a row that must be moved or broadcast on its own.
        mish_passes: the instructions on each element of Mish, whose steps are not published.
        transposing_passes: those of a transposition of the last axis.
        wide_passes: those that 64-bit elements add, for which there are no instructions.
        vector_exposed: the share of the shorter of vector work and traffic that is not hidden.
        cube_exposed: the same for a cube kernel.
        cube_slowdown: the time of a kernel's cube steps over that at their full rate.
        rescaling: the cycles for 64 integer sums, which the vector cores scale.
        widening: the cycles for 64 integer weights, which the vector cores widen.
        realigning: the cycles for 64 elements of a factor whose rows are not whole blocks.
        attention_start: the cycles that an attention kernel takes to start.
        attention_task: the cycles that each of its tasks takes to start.
        attention_exposed: as `cube_exposed`, for attention.
        full_speed_run: the fewest contiguous bytes that a core loads at full speed.
        core_memory_rate: the most bytes a cycle that one core gets from memory.
    """

    flat_start: float
    broadcast_start: float
    rows_start: float
    softmax_start: float
    cube_start: float
    core_start: float
    code_fetch: float
    elements_for_a_core: float
    in_l2: float
    usable_l2: float
    vector_slowdown: float
    reduction: float
    batched_row: float
    lone_row: float
    mish_passes: float
    transposing_passes: float
    wide_passes: float
    vector_exposed: float
    cube_exposed: float
    cube_slowdown: float
    rescaling: float
    widening: float
    realigning: float
    attention_start: float
    attention_task: float
    attention_exposed: float
    full_speed_run: float
    core_memory_rate: float


SEPARATE_CORES = Constants(
    flat_start=2560,
    broadcast_start=6920,
    rows_start=6010,
    softmax_start=10700,
    cube_start=10000,
    core_start=55,
    code_fetch=0.0261,
    elements_for_a_core=1920,
    in_l2=0.0396,
    usable_l2=0.434,
    vector_slowdown=0.847,
    reduction=339,
    batched_row=736,
    lone_row=72.5,
    mish_passes=38.3,
    transposing_passes=36.8,
    wide_passes=141,
    vector_exposed=0.544,
    cube_exposed=0.748,
    cube_slowdown=1.07,
    rescaling=22.9,
    widening=4.06,
    realigning=51.5,
    attention_start=33000,
    attention_task=1100,
    attention_exposed=0.676,
    full_speed_run=499,
    core_memory_rate=38.9,
)
"""Fitted to single kernels on the 910B, whose cube and vector units are separate cores."""


def for_whole_models(
    start: float, vector_slowdown: float, cube_slowdown: float, exposed: float
) -> Constants:
    """Times of whole models tell only four constants apart, so their kernels are of one build.

    Each finds in L2 what the kernel before it wrote, if that fits.
    """
    return SEPARATE_CORES._replace(
        **dict.fromkeys(STARTS, start),
        core_start=0,
        code_fetch=0,
        reduction=0,
        lone_row=0,
        transposing_passes=0,
        in_l2=1,
        vector_slowdown=vector_slowdown,
        cube_slowdown=cube_slowdown,
        vector_exposed=exposed,
        cube_exposed=exposed,
    )


SHARED_CORE = for_whole_models(start=6390, vector_slowdown=1.42, cube_slowdown=1.0, exposed=0.491)
"""Fitted to whole models on the 310P3 and 310B1, whose cores have both units."""


def constants_of(chip: Chip) -> Constants:
    """Those for the kernels of Huawei's library on this chip."""
    return SHARED_CORE if chip.architecture.has_shared_core else SEPARATE_CORES
