"""The internal API under `Model`: a source and its options, compiled for each input shape."""

import copy
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import jax
import numpy as np

from npu_emu._base.jax_internals import is_traced
from npu_emu.compiler.graph import Graph, Names
from npu_emu.compiler.graph.analysis import concatenate
from npu_emu.compiler.passes import Lowering, Target
from npu_emu.frontend.onnx_io.tensors import Declared
from npu_emu.frontend.options import Options
from npu_emu.frontend.parsing import parse, reserved_names
from npu_emu.frontend.source import Source
from npu_emu.frontend.unmatched import require_one_mode_for_each_kernel
from npu_emu.layout import TensorDesc
from npu_emu.runtime.collection import collection_paused
from npu_emu.runtime.hoisting import WeightStore
from npu_emu.runtime.inputs import by_name, check_gears_and_ranges
from npu_emu.runtime.program import Program
from npu_emu.runtime.weights import Weights
from npu_emu.target.numerics import Numerics

CACHED_SPECIALIZATIONS = 64
# A step of a large graph compiles to about one memory map, and Linux allows a process 65,530.
CACHED_STEPS = 24_000
# A new prompt may come between two steps of a decoder.
_RELATIVES = 2

Runner = Callable[[Program, dict[str, Any]], object]
"""Runs a stage on device data by value name, and adds its results to that."""


@dataclass(frozen=True, eq=False)
class Specialization:
    """A model compiled for one set of input shapes.

    It is split into stages at each size that depends on data, and is reused only for data on which
    each stage but the last gives the same one of `answers`.
    """

    signature: Hashable
    stages: tuple[Program, ...]
    answers: tuple[Hashable, ...]

    @cached_property
    def graph(self) -> Graph:
        return concatenate([stage.graph for stage in self.stages])


class Compiler:
    """Parses, lowers and caches one source under one set of options.

    `atc_changes` says where ATC has been seen to depart from the file, each with its node's name.
    """

    def __init__(self, source: Source, options: Options) -> None:
        self.source, self.options = source, options
        self.weights = Weights(source)
        self.atc_changes: dict[str, str] = {}
        self.dropout_ratios: dict[str, float] = {}
        self._asked_for, self._watches = options.target, False
        self._store = WeightStore()
        self._recent: list[Specialization] = []
        self._parsed: dict[Hashable, tuple[Graph, Names]] = {}

    @property
    def numerics(self) -> Numerics:
        return self.options.target.numerics

    @property
    def inputs(self) -> tuple[Declared, ...]:
        return self.source.graph.inputs

    @property
    def accepted_inputs(self) -> tuple[Declared, ...]:
        """`inputs`, and after them those that have a default."""
        return *self.inputs, *self.source.graph.optional_inputs

    @property
    def output_names(self) -> list[str]:
        return [declared.name for declared in self.source.graph.outputs]

    def retarget(self, target: Target) -> "Compiler":
        """The same source, for another chip, mode or set of kept nodes. It shares the parsing."""
        other = copy.copy(self)
        other.options = replace(self.options, target=target)
        other._recent, other._watches = [], False
        return other

    def watching(self) -> "Compiler":
        """The same, with programs that also tell which nodes reach the limit of their dtype."""
        other = self.retarget(self.options.target)
        other._watches = True
        return other

    def feeds(self, inputs: Any) -> dict[str, Any]:
        """A caller's inputs by name, checked and in the dtypes that the model declares."""
        return by_name(self.accepted_inputs, inputs)

    def lower(self, inputs: Any) -> Graph:
        """The graph that runs for a caller's inputs, in which UB fusions are still apart."""
        feeds = self.feeds(inputs)
        if is_traced(feeds):
            feeds = {name: jax.ShapeDtypeStruct(x.shape, x.dtype) for name, x in feeds.items()}
        return self.specialize(feeds)[0].graph

    def specialize(
        self, feeds: Mapping[str, Any], run: Runner = Program.run
    ) -> tuple[Specialization, dict[str, Any]]:
        """The specialization for `feeds`, and the values after all its stages but the last."""
        signature = tuple((name, x.shape, x.dtype) for name, x in feeds.items())
        env = dict(feeds)
        candidates = [each for each in self._recent if each.signature == signature]
        done = 0
        while candidates and done < len(candidates[0].answers):
            answer = _key(_ask(candidates[0].stages[done], env, run))
            candidates = [each for each in candidates if each.answers[done] == answer]
            done += 1
        if candidates:
            found = candidates[0]
            self._recent = [found, *(each for each in self._recent if each is not found)]
        else:
            env = dict(feeds)
            with collection_paused():
                found = self._compile(signature, env, run)
            self._recent = _worth_keeping([found, *self._recent])
        return found, env

    def _compile(self, signature: Hashable, env: dict[str, Any], run: Runner) -> Specialization:
        graph = self.source.graph.with_given(env)
        params = {
            name: array for name, array in self.weights.stored.items() if name in graph.constants
        }
        check_gears_and_ranges(graph.inputs, self.source.shapes, env)
        parsed, taken = self._parsed.get(signature, (None, None))
        names = taken.copy() if taken else reserved_names(graph, params)
        lower = Lowering(self.options.target, names)
        stages: list[Program] = []
        answers = []

        def add_stage(stage: Graph) -> Program:
            at, recent = len(stages), self._recent[:_RELATIVES]
            relatives = [each.stages[at].graph for each in recent if at < len(each.stages)]
            stages.append(
                Program(lower(stage), self.numerics, self._store, relatives, self._watches)
            )
            if self.options.target is self._asked_for:  # An experiment may undo a fusion.
                require_one_mode_for_each_kernel(self._asked_for, stages[-1].graph)
            return stages[-1]

        def run_stage(stage: Graph) -> np.ndarray | None:
            contents = _ask(add_stage(stage), env, run)
            answers.append(_key(contents))
            return contents

        if parsed is None:
            inputs = {
                declared.name: TensorDesc(x.shape, declared.dtype or x.dtype)
                for declared, x in zip(graph.inputs, env.values())
            }
            parsed = parse(
                graph,
                inputs,
                params,
                names=names,
                run_stage=run_stage,
                options=self.options,
                as_written=self.options.target.follows_file,
                atc_changes=self.atc_changes,
                dropout_ratios=self.dropout_ratios,
            )
            if not (stages or self.atc_changes):  # It holds for any data and for every target.
                self._parsed.clear()
                self._parsed[signature] = parsed, names.copy()
        add_stage(parsed)
        return Specialization(signature, tuple(stages), tuple(answers))


def _worth_keeping(recent: list[Specialization]) -> list[Specialization]:
    """The latest ones whose code fits; always two, for a full batch and a ragged last one."""
    if len(recent) <= 2:
        return recent
    sizes: dict[Hashable, int] = {}
    for count, specialization in enumerate(recent):
        for stage in specialization.stages:
            sizes |= stage.code_sizes
        if count >= CACHED_SPECIALIZATIONS or (count >= 2 and sum(sizes.values()) > CACHED_STEPS):
            return recent[:count]
    return recent


def _ask(stage: Program, env: dict[str, Any], run: Runner) -> np.ndarray | None:
    if any(isinstance(x, jax.ShapeDtypeStruct) for x in env.values()):
        return None
    run(stage, env)
    [output] = stage.graph.outputs
    x = env[output.name]
    return None if is_traced(x) else np.array(x, output.dtype)


def _key(contents: np.ndarray | None) -> Hashable:
    return None if contents is None else contents.tobytes()
