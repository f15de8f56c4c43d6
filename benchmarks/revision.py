"""python -m benchmarks.revision COMMIT sets this tree's CPU times against those of a commit."""

import json
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from benchmarks.models import export_at, networks
from benchmarks.processes import ROOT, Cost, child, environment_for, megabytes, saved
from benchmarks.timing import Row, duration, print_table

ROUNDS = 3


def waits(commit: str, old: Path) -> Iterator[Row]:
    """What a user waits for. The sides take turns, each time in a fresh process."""

    def line(title: str, measure: Callable[..., Cost]) -> Row:
        rounds = [(measure(tree=ROOT), measure(tree=old)) for _ in range(ROUNDS)]
        ours, theirs = (Cost(*map(statistics.median, zip(*side))) for side in zip(*rounds))
        return {
            "Work": title,
            "CPU time": duration(ours.cpu_seconds),
            f"Against {commit}": f"{ours.cpu_seconds / theirs.cpu_seconds:.2f}",
            "Peak memory": megabytes(ours.peak_bytes),
            f"Against {commit}'s": f"{ours.peak_bytes / theirs.peak_bytes:.2f}",
        }

    def second_process(model: Path, inputs: Path, tree: Path) -> Cost:
        with tempfile.TemporaryDirectory() as cache:
            command = "command", "run", model, "--input", inputs
            return [child(*command, cache=cache, tree=tree) for _ in range(2)][-1]

    for title, network in networks():
        if title in ("ResNet-50, batch 8", "ShuffleNet"):
            continue
        with saved(network) as files:
            yield line(f"First result, {title}", partial(child, "first_result", *files))
            if title.startswith(("ResNet", "MiniLM")):
                yield line(f"`compare`, {title}", partial(child, "accuracy", "compare", *files))
            if not title.startswith("YuNet"):
                yield line(f"A second process, {title}", partial(second_process, *files))
    if path := export_at("NPU_EMU_DISTILGPT2"):
        task = partial(child, "new_length", path, path.with_suffix(".npz"))
        yield line("A token at a new length, distilgpt2", task)


def calls(commit: str, old: Path) -> Iterator[Row]:
    """The workloads, one after another in one process for each side."""
    command = [sys.executable, "-P", "-m", "benchmarks.workloads"]
    ours, theirs = (
        json.loads(subprocess.check_output(command, env=environment_for(tree)))
        for tree in (ROOT, old)
    )
    for title, times in ours.items():
        cells = {"Work": title}
        for key, heading in {"first": "First result", "call": "A further call"}.items():
            ratio = f"{times[key] / theirs[title][key]:.2f}"
            cells |= {heading: duration(times[key]), f"{heading}, against {commit}": ratio}
        yield cells


if __name__ == "__main__":
    [commit] = sys.argv[1:]
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.check_output(["git", "archive", commit, "npu_emu"], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        for table in waits, calls:
            print_table(table(commit, Path(folder)))
