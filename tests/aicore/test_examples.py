"""The project's own kernels are right and clean, and none of their syncs is lost unnoticed."""

import itertools
from collections import defaultdict

import numpy as np
import pytest

import npu_emu as npu
from npu_emu import aicore
from npu_emu.aicore.core import Core
from npu_emu.aicore.cross_core import Rendezvous
from npu_emu.aicore.ordering import Clocks, M, S, V
from npu_emu.aicore.trace import Awaited, Issued, Raised
from npu_emu.checks.golden.kernels import check_kernel
from tests.support.ascend_kernels import EXAMPLES, LANGUAGES

each_example = pytest.mark.parametrize("name", EXAMPLES)
each_language = pytest.mark.parametrize("language", LANGUAGES)


@pytest.fixture(scope="module")
def checked(tmp_path_factory):
    folders = {}

    def check(name, language):
        example = EXAMPLES[name]
        if name not in folders:
            folders[name] = tmp_path_factory.mktemp(name)
            plain = [at for at, desc in enumerate(example.operands) if desc.is_plain]
            npu.write_golden(
                example.op, example.operands, folders[name], gradients=False, keep_layout=plain
            )
        return check_kernel(
            example.kernel(language), folders[name], example.numbers, blocks=example.blocks
        )

    return check


@each_example
@each_language
def test_it_passes_against_its_operator(name, language, checked):
    report = checked(name, language)
    assert report.ok, report


class Spy:
    """Drops one wait or barrier wherever it comes up, and finds races by a search of its own."""

    def __init__(self, patch, dropped=None):
        self.syncs, self.accesses, self.barriers = {}, defaultdict(list), set()
        wait, barrier, touch, meet = Core.wait, Clocks.barrier, Core._touch, Rendezvous.wait

        def keeps(core, *what):
            self.trace, key = core.shared.trace, (core.id.kind, core.where, *what)
            self.syncs[key] = None
            return key != dropped

        def waiting(core, pipe, signal):
            is_inserted = S in (pipe, self.source_of(signal, core)) and core.id.kind == "vector"
            if is_inserted or keeps(core, pipe):
                wait(core, pipe, signal)

        def meeting(rendezvous, core, flag):
            before = core.clocks.remote, list(core.clocks.known)
            meet(rendezvous, core, flag)
            if not keeps(core, "cores"):
                core.clocks.remote, core.clocks.known = before
                while isinstance(self.trace[-1], Awaited) and self.trace[-1].core is core.id:
                    self.trace.pop()

        def draining(clocks, pipe):
            core = aicore.core._running.core
            if pipe != M or keeps(core, "barrier"):
                self.barriers.add((len(core.shared.trace), core.id, pipe))
                barrier(clocks, pipe)

        def touching(core, x, pattern, access, alignment):
            touched = (x.address + pattern.starts[:, None] + np.arange(pattern.run)).ravel()
            instruction = access.core, access.pipe, access.tick
            self.accesses[x.allocation.memory].append(
                (instruction, access.mode, {*touched.tolist()})
            )
            return touch(core, x, pattern, access, alignment)

        patch.setattr(Core, "wait", waiting)
        patch.setattr(Core, "_touch", touching)
        patch.setattr(Clocks, "barrier", draining)
        patch.setattr(Rendezvous, "wait", meeting)

    @staticmethod
    def source_of(signal, core):
        raised = (x for x in reversed(core.shared.trace) if isinstance(x, Raised))
        return next(x.pipe for x in raised if x.signal is signal)

    def has_race(self):
        """Each instruction gets the set of all that are done before it starts."""
        done, issued, signals, before = defaultdict(set), defaultdict(set), {}, {}
        for at, entry in enumerate(self.trace):
            for _, *place in (each for each in self.barriers if each[0] == at):
                done[tuple(place)] |= issued[tuple(place)]
            own, scalar = (entry.core, entry.pipe), (entry.core, S)
            if entry.pipe in (S, V):
                done[own] |= issued[own]
            known = done[own] | (done[scalar] - issued[scalar]) | done[entry.core, "waited"]
            if isinstance(entry, Issued):
                before[instruction := (*own, len(issued[own]) + 1)] = known
                issued[own].add(instruction)
            elif isinstance(entry, Raised):
                signals[entry.signal] = known | issued[own]
            else:
                done[(entry.core, "waited") if entry.pipe == S else own] |= signals[entry.signal]
        return any(
            a != b
            and a not in before[b]
            and {first, second} not in ({"reads"}, {"updates"})
            and x & y
            for accesses in self.accesses.values()
            for (a, first, x), (b, second, y) in itertools.combinations(accesses, 2)
        )


@pytest.mark.slow
@each_example
@each_language
def test_each_sync_that_is_needed_is_missed_when_it_is_dropped(name, language, checked):
    def run(dropped=None):
        with pytest.MonkeyPatch.context() as patch:
            spy = Spy(patch, dropped)
            kinds = {finding.kind for finding in checked(name, language).run.findings}
        return spy, kinds

    whole, kinds = run()
    assert (kinds, whole.has_race()) == (set(), False)
    caught = 0
    for sync in whole.syncs:
        spy, kinds = run(sync)
        assert ("race" in kinds) == spy.has_race(), sync
        caught += "race" in kinds
    print(f"{name}: {caught} of {len(whole.syncs)} syncs are needed")
    assert caught >= len(whole.syncs) / 2
