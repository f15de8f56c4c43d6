"""The timeline of a user's kernel."""

from npu_emu._base.arguments import require_type
from npu_emu.aicore import KernelRun
from npu_emu.aicore.ordering import PIPES
from npu_emu.errors import require
from npu_emu.plots.style import BLUE, GREY, ORANGE, Picture, subplots
from npu_emu.tiling.timing.result import describe_time

_MOST_BARS = 600


def plot_kernel(run: KernelRun) -> Picture:
    """Draw when each pipe works, in the block that ends last. A long kernel is cut off."""
    require_type("run", run, KernelRun, "what aicore.run gives")
    timeline = run.timeline
    block = timeline.last_core and timeline.last_core.block
    own = sorted((x for x in timeline.instructions if x.core.block == block), key=lambda x: x.start)
    require(own, "the kernel has issued no instruction")
    shown = own[:_MOST_BARS]
    tracks = sorted({(x.core, x.pipe) for x in shown}, key=lambda x: (x[0], PIPES.index(x[1])))
    figure, axes = subplots(size=(9, 1.4 + 0.35 * len(tracks)))
    for row, track in enumerate(tracks):
        bars = [(x.start, x.duration) for x in shown if (x.core, x.pipe) == track]
        axes.broken_barh(bars, (row - 0.3, 0.6), facecolors=(BLUE, ORANGE))
    axes.axvspan(0, timeline.launch, color=GREY, alpha=0.5, linewidth=0)
    has_several = len({core for core, _ in tracks}) > 1
    axes.set_yticks(range(len(tracks)), [f"{c}: " * has_several + pipe for c, pipe in tracks])
    axes.invert_yaxis()
    axes.set(
        xlabel="estimated µs; grey is the launch, and instructions alternate in colour", xlim=0
    )
    title = f"An estimated {describe_time(run.microseconds)}, bound by {run.bound_by}"
    if not run.ok:
        title += f", with {len(run.findings)} finding(s)"
    if own[_MOST_BARS:]:
        title += f"\ncut off after {_MOST_BARS} of this block's {len(own):,} instructions"
    axes.set_title(title)
    return figure
