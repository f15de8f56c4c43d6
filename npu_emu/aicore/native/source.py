"""A preprocessed Ascend C file: its kernels, its structs, and its text without the host's code."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from npu_emu.aicore.native.compiling import HEADERS

_LINE_MARK = re.compile(r'^# \d+ "(.*)"((?: \d)*)$', re.MULTILINE)
_LITERAL = re.compile(r""""(?:\\.|[^"\\\n])*"|(?<!\w)'(?:\\.|[^'\\\n])*'|^#.*$""", re.MULTILINE)
_MARK = re.compile(r"npu_emu_mark\s*\(((?:[^()]|\([^()]*\))*)\)")
_SCOPE = re.compile(r"\s*(?:(?:inline\s+)?namespace\s*([\w:]*)|extern)\s*")
_HOST_CODE = re.compile(
    r"<<<|\bacl[A-Zr]\w*|\bmain\s*\(|\b(?:at|torch|c10|ge|gert|platform_ascendc)::|\bACLRT_"
)
_FUNCTION = re.compile(r"(\w+)\s*\((?:[^()]|\([^()]*\))*\)[^(){};]*\{")
_STRUCT = re.compile(
    r"\s*(?:typedef\s+)?(?:struct|class)\s+(?:\w+\s*\(.*?\)+\s*)?(\w*)[^{;(]*\{", re.DOTALL
)
_USES_CUBE = re.compile(r"\b(?:Mmad|Fixpipe|LoadData)\b|::\s*(?:[AB][12]|L1|L0[ABC]|CO1)\b")
_USES_VECTOR = re.compile(
    r"\b(?:VECIN|VECOUT|VECCALC|UB)\b|\bLocalMemAllocator\s*(?:<\s*>|\w)|\bTBuf\s*<\s*>"
)
_TASK_TYPE = re.compile(r"KERNEL_TYPE_(?:MIX_)?AI([CV])(?:_ONLY|_1_(\d))")


class Declaration(NamedTuple):
    """One at the top level, in the namespaces `scope`, as in "::a::b::"."""

    start: int
    end: int
    scope: str
    code: str


@dataclass(frozen=True)
class KernelSource:
    text: str
    missing_headers: list[str]

    @cached_property
    def _own_ranges(self) -> list[tuple[int, int, str]]:
        """The parts of the text that come from the user's files, each with its file."""
        marks = list(_LINE_MARK.finditer(self.text))
        system = {mark[1] for mark in marks if mark[2].startswith(" 1 3")}
        ends = [*(mark.start() for mark in marks[1:]), len(self.text)]
        return [
            (mark.end(), end, mark[1])
            for mark, end in zip(marks, ends)
            if mark[1] not in system and not mark[1].startswith((str(HEADERS), "<"))
        ]

    @property
    def files(self) -> set[Path]:
        return {Path(file) for _, _, file in self._own_ranges}

    @cached_property
    def _code(self) -> str:
        """The user's code in its place, with spaces for everything else."""
        parts, done = [], 0
        for start, end, _ in self._own_ranges:
            own = _LITERAL.sub(lambda literal: " " * len(literal[0]), self.text[start:end])
            parts += [" " * (start - done), own]
            done = end
        return "".join(parts)

    @cached_property
    def declarations(self) -> list[Declaration]:
        found, scopes, start, depth, code = [], [], 0, 0, self._code
        for token in re.finditer(r"[{};]", code):
            at = token.start()
            if depth == 0 and token[0] == "{" and (scope := _SCOPE.fullmatch(code, start, at)):
                scopes.append(f"{scope[1]}::" if scope[1] else "")
            elif depth == 0 and token[0] == "}":
                del scopes[-1:]
            else:
                depth += {"{": 1, "}": -1, ";": 0}[token[0]]
                if depth or (token[0] == "}" and _STRUCT.match(code, start)):
                    continue
                own = code[start : at + 1].lstrip()
                found.append(Declaration(at + 1 - len(own), at + 1, "::" + "".join(scopes), own))
            start = at + 1
        return found

    @cached_property
    def kernels(self) -> dict[str, Declaration]:
        """By name."""
        return {
            name: each
            for each in self.declarations
            if "global" in _marks(each.code) and (name := _function_name(each.code))
        }

    @property
    def structs(self) -> dict[str, str]:
        """The code of each, by its full name."""
        found = ((each, _STRUCT.match(each.code)) for each in self.declarations)
        return {
            each.scope + (struct[1] or re.findall(r"\w+", each.code)[-1]): each.code
            for each, struct in found
            if struct
        }

    def mentions(self, pattern: str) -> list[Any]:
        return re.findall(pattern, self._code)

    def undefined_tilings(self) -> set[str]:
        """Structs that Huawei's build would generate from the host's code."""
        defined = self.mentions(r"\b(?:struct|class|using)\s+(\w+)|\}\s*(\w+)\s*;")
        used = self.mentions(r"\b([A-Z]\w*TilingData)\b(?!\s*[(=;,>])|<const (\w+TilingData)")
        return {*chain(*used)} - {*chain(*defined), "", *self.mentions(r"\btypename\s+(\w+)")}

    def registered_tiling(self, kernel: str) -> str | None:
        """The struct that GET_TILING_DATA reads, if the file says."""
        marks = _marks(self.kernels[kernel].code)
        return next((mark.split(",", 1)[1] for mark in marks if mark.startswith("tiling,")), None)

    def cores_of(self, kernel: str) -> tuple[int, int]:
        """The cube and vector cores of a block: as declared, or by the memories that it names."""
        declared = None
        for mark, *words in (each.split(",") for each in _marks(self.kernels[kernel].code)):
            if mark == "cores":
                declared = int(words[0]), int(words[1])
            elif (task := _TASK_TYPE.fullmatch(mark)) and len(set(words)) <= 1:
                declared = (1, int(task[2] or 0)) if task[1] == "C" else (0, 1)
        if declared:
            return declared
        return (
            (1, 2 * bool(_USES_VECTOR.search(self._code)))
            if _USES_CUBE.search(self._code)
            else (0, 1)
        )

    def for_the_host_compiler(self) -> str:
        """Without the marks, and without what launches kernels or calls the runtime."""
        parts, done = [], 0
        for start, end in sorted(self._removed()):
            if start >= done:
                kept = (line * line.startswith("#") for line in self.text[start:end].split("\n"))
                parts += [self.text[done:start], " " + "\n".join(kept)]
                done = end
        return "".join([*parts, self.text[done:]])

    def _removed(self) -> Iterator[tuple[int, int]]:
        dropped: set[str] = set()
        for each in self.declarations:
            calls_dropped = not dropped.isdisjoint(re.findall(r"(\w+)\s*[(<]", each.code))
            if not _marks(each.code) and (calls_dropped or _HOST_CODE.search(each.code)):
                dropped.add(_function_name(each.code) or "")
                yield each.start, each.end
        yield from (mark.span() for mark in _MARK.finditer(self._code))


def _marks(code: str) -> list[str]:
    return ["".join(mark.split()) for mark in _MARK.findall(code)]


def _function_name(code: str) -> str | None:
    found = _FUNCTION.search(_MARK.sub(" ", code))
    return found and found[1]
