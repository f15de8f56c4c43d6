// How a kernel is declared and launched. The emulator reads the marks, and then removes them.
#pragma once

#define __global__ npu_emu_mark(global)
#define __aicore__ npu_emu_mark(device)
#define __vector__ npu_emu_mark(cores, 0, 1)
#define __cube__ npu_emu_mark(cores, 1, 0)
#define __mix__(cubes, vectors) npu_emu_mark(cores, cubes, vectors)
#define KERNEL_TASK_TYPE_DEFAULT(type) npu_emu_mark(type)
#define KERNEL_TASK_TYPE(key, type) npu_emu_mark(type, key, TILING_KEY_VAR)
#define __schedmode__(mode)
#define __gm__
#define __ubuf__
#define __cbuf__
#define __ca__
#define __cb__
#define __cc__
#define __host__
#define __inout_pipe__(...)
#define __in_pipe__(...)
#define __out_pipe__(...)
#define __forceinline__ inline
#define __BLOCK_LOCAL__
#define GM_ADDR uint8_t*
#define likely(x) (x)
#define unlikely(x) (x)

#define ASCEND_IS_AIC constexpr(::g_coreType == ::AscendC::AIC)
#define ASCEND_IS_AIV constexpr(::g_coreType == ::AscendC::AIV)
#define ASCEND_IS_NOT_AIC ASCEND_IS_AIV
#define ASCEND_IS_NOT_AIV ASCEND_IS_AIC
#define ASCENDC_ASSERT(...)
#define ASSERT(...)
#define PRINTF printf
#define ascendc_assert(condition, ...) ((condition) ? void() : abort())
#define assert ascendc_assert

#define TILING_KEY_IS(key) (TILING_KEY_VAR == (key))
#define REGISTER_TILING_DEFAULT(Type) npu_emu_mark(tiling, Type)
#define REGISTER_TILING_FOR_TILINGKEY(...)
#define GET_TILING_DATA_WITH_STRUCT(Type, name, address) Type name = *reinterpret_cast<const Type*>(address)
#define GET_TILING_DATA(name, address) GET_TILING_DATA_WITH_STRUCT(npu_emu_tiling, name, address)
#define BEGIN_TILING_DATA_DEF(Type) struct Type {
#define TILING_DATA_FIELD_DEF(Type, name) Type name;
#define TILING_DATA_FIELD_DEF_STRUCT(Type, name) Type name;
#define TILING_DATA_FIELD_DEF_ARR(Type, count, name) Type name[count];
#define END_TILING_DATA_DEF }
#define REGISTER_TILING_DATA_CLASS(...)
#define ASCENDC_TPL_ARGS_DECL(...)
#define ASCENDC_TPL_SEL(...)

// The dtypes by which a framework selects code, as in -DORIG_DTYPE_X=DT_FLOAT16.
#define DT_FLOAT 0
#define DT_FLOAT16 1
#define DT_INT8 2
#define DT_INT32 3
#define DT_INT64 9
#define DT_BF16 27

namespace optiling {}
using namespace optiling;

namespace npu_emu {
// Set before the kernel starts.
inline int64_t core_number, block_number, block_count, sub_block;
inline int64_t vectors_in_block;
}  // namespace npu_emu

inline const int64_t &block_idx = npu_emu::block_number, &block_num = npu_emu::block_count;
inline int64_t get_block_idx() { return block_idx; }
inline int64_t get_block_num() { return block_num; }
inline int64_t get_subblockid() { return npu_emu::sub_block; }

namespace AscendC {
constexpr int32_t MIX = 0, AIC = 1, AIV = 2;
}
constexpr int32_t g_coreType = NPU_EMU_IS_CUBE ? AscendC::AIC : AscendC::AIV;

namespace AscendC {

using ::g_coreType;
inline int64_t GetBlockIdx() { return npu_emu::core_number; }
inline int64_t GetBlockNum() { return npu_emu::block_count; }
inline int64_t GetSubBlockIdx() { return npu_emu::sub_block; }
inline int64_t GetSubBlockNum() { return g_coreType == AIC ? 1 : npu_emu::vectors_in_block; }
inline int64_t GetTaskRation() { return GetSubBlockNum(); }
inline int64_t GetTaskRatio() { return GetSubBlockNum(); }
inline int64_t GetSystemCycle() { return npu_emu::calls; }

// The libraries that would take the start of a workspace are not modelled.
inline uint8_t* system_workspace = nullptr;
inline void SetSysWorkspace(uint8_t* workspace) { system_workspace = workspace; }
inline uint8_t* GetSysWorkSpacePtr() { return system_workspace; }
inline uint8_t* GetUserWorkspace(uint8_t* workspace) { return system_workspace = workspace; }
inline void InitSocState(NPU_EMU_AT) { npu_emu::tell(at, "init_soc_state"); }
inline void ICachePreLoad(int64_t) {}
template <typename... Arguments>
void DumpTensor(const Arguments&...) {}

}  // namespace AscendC

using AscendC::GetSysWorkSpacePtr;
