"""Ascend C files: their arguments, and what goes wrong in native code."""

import numpy as np
import pytest

from npu_emu import NpuEmuError, aicore
from npu_emu._base import limits
from tests.support.ascend_kernels import needs_compiler

pytestmark = needs_compiler

SOURCE = """#include "kernel_operator.h"
#include "acl/acl.h"
using namespace AscendC;
struct Tiling { uint8_t fault; float scale; int64_t offsets[2]; };
extern "C" __global__ __aicore__ void kernel(GM_ADDR y, GM_ADDR tiling) {
    GET_TILING_DATA(t, tiling);
    GlobalTensor<float> out;
    out.SetGlobalBuffer((__gm__ float*)y);
    out.SetValue(0, t.scale * SCALE + t.offsets[1]);
    if (t.fault == 1) *(volatile int*)8 = 0;
    if (t.fault == 2) for (volatile int i = 0;; i = 0) {}
    if (t.fault == 3) SetHF32Mode(true);
    if (t.fault == 4) *(float*)y = 1;
    if (t.fault == 5) out.SetValue(99, 0);
}
int main() { aclInit(nullptr); kernel<<<1, nullptr, nullptr>>>(nullptr, nullptr); }
"""
Y = np.zeros(8, "f4")


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    path = tmp_path_factory.mktemp("a folder") / "核 $(x).cpp"
    path.write_bytes(SOURCE.replace("\n", "\r\n").encode("utf-8-sig"))
    return aicore.load(path, defines={"SCALE": 10})


def test_a_tiling_struct_is_a_dict_or_bytes(kernel):
    packed = bytes(4) + np.float32(1.5).tobytes() + np.int64([0, 7]).tobytes()
    for tiling in {"scale": 1.5, "offsets": [0, 7]}, packed:
        run = aicore.run(kernel, Y, tiling)
        assert (run.ok, run.arrays[0][0]) == (True, 22)


@pytest.mark.parametrize(
    ("fault", "kind", "line"),
    [
        (1, "bounds", 9),
        (2, "hang", 9),
        (3, "unsupported", 12),
        (4, "unsupported", 9),
        (5, "bounds", 14),
    ],
)
def test_a_fault_of_native_code_is_a_finding(kernel, fault, kind, line, monkeypatch):
    monkeypatch.setattr(limits, "KERNEL_SILENT_SECONDS", 1)
    [finding] = aicore.run(kernel, Y, {"fault": fault}).findings
    assert (finding.kind, finding.file, finding.line) == (kind, str(kernel.path), line)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([Y, {"sclae": 1}], "sclae"),
        ([Y, {"fault": 256}], "uint8, which cannot hold 256"),
        ([Y, {"offsets": [1, 2, 3]}], "holds 2"),
        ([Y], "takes 2 arguments"),
        ([3, {"fault": 0}], "is a pointer"),
    ],
)
def test_wrong_arguments_are_refused(kernel, arguments, message):
    with pytest.raises(NpuEmuError, match=message):
        aicore.run(kernel, *arguments)


def test_a_compile_error_has_its_line(tmp_path):
    (path := tmp_path / "bad.cpp").write_text("__global__ void kernel() {\n  Missing();\n}")
    with pytest.raises(NpuEmuError, match=r"does not compile: .*bad.cpp:2:"):
        aicore.load(path)


def test_without_a_compiler_it_says_what_to_install(kernel, monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.delenv("CXX", raising=False)
    with pytest.raises(NpuEmuError, match="apt install g"):
        aicore.load(kernel.path)


def test_an_assert_takes_a_message_and_stops_the_kernel_only_if_it_fails(tmp_path):
    (path := tmp_path / "asserts.cpp").write_text("""#include "kernel_operator.h"
        extern "C" __global__ __aicore__ void kernel(GM_ADDR y, int count) {
            assert(count >= 0);
            assert(count != 0, "count is %d", count);
        }""")
    kernel = aicore.load(path)
    assert [aicore.run(kernel, Y, count).ok for count in (1, 0)] == [True, False]
