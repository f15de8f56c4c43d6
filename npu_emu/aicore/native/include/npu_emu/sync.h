// Flags, barriers and the scalar unit's cache.
#pragma once

inline void set_flag(pipe_t from, pipe_t to, int id, NPU_EMU_AT) { npu_emu::tell(at, "set_flag_between", from, to, id); }
inline void wait_flag(pipe_t from, pipe_t to, int id, NPU_EMU_AT) { npu_emu::tell(at, "wait_flag_between", from, to, id); }
inline void pipe_barrier(pipe_t pipe, NPU_EMU_AT) { npu_emu::tell(at, "pipe_barrier", pipe); }

namespace AscendC {

template <HardEvent event>
void SetFlag(int32_t id, NPU_EMU_AT) { npu_emu::tell(at, "set_flag", event, id); }
template <HardEvent event>
void WaitFlag(int32_t id, NPU_EMU_AT) { npu_emu::tell(at, "wait_flag", event, id); }
template <pipe_t pipe>
void PipeBarrier(NPU_EMU_AT) { pipe_barrier(pipe, at); }
template <MemDsbT>
void DataSyncBarrier(NPU_EMU_AT) { pipe_barrier(PIPE_ALL, at); }

template <pipe_t from, pipe_t to>
struct TQueSync {
    void SetFlag(TEventID id, NPU_EMU_AT) { set_flag(from, to, id, at); }
    void WaitFlag(TEventID id, NPU_EMU_AT) { wait_flag(from, to, id, at); }
};

template <uint8_t mode, pipe_t pipe>
void CrossCoreSetFlag(uint16_t id, NPU_EMU_AT) { npu_emu::tell(at, "cross_core_set_flag", mode, pipe, id); }
template <uint8_t = 0, pipe_t = PIPE_S>
void CrossCoreWaitFlag(uint16_t id, NPU_EMU_AT) { npu_emu::ask(at, "cross_core_wait_flag", id); }
template <bool vector_only = true>
void SyncAll(NPU_EMU_AT) { npu_emu::ask(at, "sync_all", vector_only); }
// The form in software, whose counters in global memory must start at 0.
template <bool vector_only = true>
void SyncAll(const GlobalTensor<int32_t>& counters, const LocalTensor<int32_t>&, int32_t cores = 0, NPU_EMU_AT) {
    if (cores && cores != GetBlockNum() * GetSubBlockNum()) npu_emu::unsupported(at, "SyncAll of some cores");
    if (counters.GetValue(0, at)) npu_emu::unsupported(at, "SyncAll on counters that are not 0");
    SyncAll<vector_only>(at);
}

template <typename T, CacheLine lines, DcciDst = DcciDst::CACHELINE_OUT>
void DataCacheCleanAndInvalid(const GlobalTensor<T>& x, NPU_EMU_AT) {
    npu_emu::tell(at, "data_cache_clean_and_invalid", x, lines == CacheLine::ENTIRE_DATA_CACHE);
}

}  // namespace AscendC
