// Calls that compile, so that a kernel may hold them, and are "unsupported" once it makes one.
#pragma once

namespace npu_emu {

// Takes any argument, a list in braces too, and stands for any result.
struct Anything {
    template <typename... Parts>
    Anything(const Parts&...) {}
    template <typename T>
    operator T() const { return T(); }
};

}  // namespace npu_emu

#define NPU_EMU_SIX(x) ::npu_emu::Anything x##0 = {}, ::npu_emu::Anything x##1 = {}, ::npu_emu::Anything x##2 = {}, \
                       ::npu_emu::Anything x##3 = {}, ::npu_emu::Anything x##4 = {}, ::npu_emu::Anything x##5 = {}
#define NPU_EMU_STUB(Name, ...)                                            \
    template <__VA_ARGS__>                                                 \
    ::npu_emu::Anything Name(NPU_EMU_SIX(a), NPU_EMU_SIX(b), NPU_EMU_AT) { \
        return ::npu_emu::unsupported(at, #Name), 0;                       \
    }
#define NPU_EMU_UNMODELLED(Name)                   \
    NPU_EMU_STUB(Name, typename...)                \
    NPU_EMU_STUB(Name, auto, auto...)              \
    NPU_EMU_STUB(Name, typename, auto, auto...)    \
    NPU_EMU_STUB(Name, typename, typename, auto, auto...)

namespace AscendC {
NPU_EMU_UNMODELLED(AddDeqRelu)
NPU_EMU_UNMODELLED(AddReluCast)
NPU_EMU_UNMODELLED(AscendAntiQuant)
NPU_EMU_UNMODELLED(AscendDequant)
NPU_EMU_UNMODELLED(AscendQuant)
NPU_EMU_UNMODELLED(Atan)
NPU_EMU_UNMODELLED(AtomicAdd)
NPU_EMU_UNMODELLED(AtomicCas)
NPU_EMU_UNMODELLED(AtomicExch)
NPU_EMU_UNMODELLED(AtomicMax)
NPU_EMU_UNMODELLED(AtomicMin)
NPU_EMU_UNMODELLED(BilinearInterpolation)
NPU_EMU_UNMODELLED(CastDeq)
NPU_EMU_UNMODELLED(ClampMax)
NPU_EMU_UNMODELLED(ClampMin)
NPU_EMU_UNMODELLED(Cos)
NPU_EMU_UNMODELLED(CumSum)
NPU_EMU_UNMODELLED(DeInterleave)
NPU_EMU_UNMODELLED(Erf)
NPU_EMU_UNMODELLED(FasterGelu)
NPU_EMU_UNMODELLED(FusedMulAddRelu)
NPU_EMU_UNMODELLED(Gatherb)
NPU_EMU_UNMODELLED(GeGLU)
NPU_EMU_UNMODELLED(Gelu)
NPU_EMU_UNMODELLED(GetAccVal)
NPU_EMU_UNMODELLED(GetCmpMask)
NPU_EMU_UNMODELLED(GetReduceMaxMinCount)
NPU_EMU_UNMODELLED(GetReduceRepeatSumSpr)
NPU_EMU_UNMODELLED(IBSet)
NPU_EMU_UNMODELLED(IBWait)
NPU_EMU_UNMODELLED(InitDetermineComputeWorkspace)
NPU_EMU_UNMODELLED(InitGlobalMemory)
NPU_EMU_UNMODELLED(InitOutput)
NPU_EMU_UNMODELLED(Interleave)
NPU_EMU_UNMODELLED(LayerNorm)
NPU_EMU_UNMODELLED(LoadDataWithSparse)
NPU_EMU_UNMODELLED(Log)
NPU_EMU_UNMODELLED(LogSoftMax)
NPU_EMU_UNMODELLED(MmadWithSparse)
NPU_EMU_UNMODELLED(MulCast)
NPU_EMU_UNMODELLED(NotifyNextBlock)
NPU_EMU_UNMODELLED(Power)
NPU_EMU_UNMODELLED(ReadGmByPassDCache)
NPU_EMU_UNMODELLED(RepeatReduceSum)
NPU_EMU_UNMODELLED(RmsNorm)
NPU_EMU_UNMODELLED(ScalarCast)
NPU_EMU_UNMODELLED(Scatter)
NPU_EMU_UNMODELLED(SetAtomicType)
NPU_EMU_UNMODELLED(SetCmpMask)
NPU_EMU_UNMODELLED(SetFmatrix)
NPU_EMU_UNMODELLED(SetHF32Mode)
NPU_EMU_UNMODELLED(SetHF32TransMode)
NPU_EMU_UNMODELLED(SetLoadDataPaddingValue)
NPU_EMU_UNMODELLED(SetMMLayoutTransform)
NPU_EMU_UNMODELLED(SetNextTaskStart)
NPU_EMU_UNMODELLED(Sign)
NPU_EMU_UNMODELLED(SimpleSoftMax)
NPU_EMU_UNMODELLED(Sin)
NPU_EMU_UNMODELLED(SoftMax)
NPU_EMU_UNMODELLED(SoftmaxFlashV2)
NPU_EMU_UNMODELLED(SubReluCast)
NPU_EMU_UNMODELLED(SwiGLU)
NPU_EMU_UNMODELLED(Swish)
NPU_EMU_UNMODELLED(TopK)
NPU_EMU_UNMODELLED(TransDataTo5HD)
NPU_EMU_UNMODELLED(WaitPreBlock)
NPU_EMU_UNMODELLED(WaitPreTaskEnd)
NPU_EMU_UNMODELLED(WriteGmByPassDCache)
NPU_EMU_UNMODELLED(Xor)
}  // namespace AscendC
