// TPipe, TQue and TBuf. Each is a handle of its twin in the emulator.
#pragma once

namespace npu_emu {
struct Handle {
    int64_t number = -1;
    void put() const { put_tagged("object", number); }
};
}  // namespace npu_emu

namespace AscendC {

template <TPosition position = TPosition::VECCALC>
class TBuf {
public:
    template <typename T>
    LocalTensor<T> Get() const { return whole_.template ReinterpretCast<T>(); }
    template <typename T>
    LocalTensor<T> Get(uint32_t count) const { return GetWithOffset<T>(count, 0); }
    template <typename T>
    LocalTensor<T> GetWithOffset(uint32_t count, uint32_t bytes) const {
        auto part = whole_[bytes].template ReinterpretCast<T>();
        part.SetSize(count);
        return part;
    }

    // A TBuf has these too, and they bring no sync.
    template <typename T>
    LocalTensor<T> AllocTensor() const { return Get<T>(); }
    template <typename T>
    LocalTensor<T> DeQue() const { return Get<T>(); }
    template <typename T>
    void EnQue(const LocalTensor<T>&) const {}
    template <typename T>
    void FreeTensor(const LocalTensor<T>&) const {}

    LocalTensor<uint8_t> whole_;
};

template <TPosition from, TPosition to, int32_t depth, auto = 0>
class TQueBind {
public:
    static constexpr TPosition position = from == TPosition::GM ? to : from;

    template <typename T>
    LocalTensor<T> AllocTensor(NPU_EMU_AT) const {
        return LocalTensor<T>(npu_emu::ask(at, "alloc_tensor", handle_, "u1"), position);
    }
    template <typename T>
    void AllocTensor(LocalTensor<T>& x, NPU_EMU_AT) const { x = AllocTensor<T>(at); }
    template <typename T>
    bool EnQue(const LocalTensor<T>& x, NPU_EMU_AT) const {
        return npu_emu::tell(at, "enque", handle_, x.template ReinterpretCast<uint8_t>()), true;
    }
    template <typename T>
    LocalTensor<T> DeQue(NPU_EMU_AT) const { return LocalTensor<T>(npu_emu::ask(at, "deque", handle_), position); }
    template <typename T>
    void DeQue(LocalTensor<T>& x, NPU_EMU_AT) const { x = DeQue<T>(at); }
    template <typename T>
    void FreeTensor(const LocalTensor<T>& x, NPU_EMU_AT) const {
        npu_emu::tell(at, "free_tensor", handle_, x.template ReinterpretCast<uint8_t>());
    }
    void FreeAllEvent(NPU_EMU_AT) const { npu_emu::tell(at, "free_all_event", handle_); }

    int32_t GetTensorCountInQue(NPU_EMU_AT) const { return npu_emu::ask(at, "count_queued", handle_).words[0]; }
    bool HasTensorInQue(NPU_EMU_AT) const { return GetTensorCountInQue(at) > 0; }
    bool VacantInQue(NPU_EMU_AT) const { return GetTensorCountInQue(at) < depth; }
    bool HasIdleBuffer(NPU_EMU_AT) const { return npu_emu::ask(at, "count_idle", handle_).words[0]; }

    npu_emu::Handle handle_;
};

template <TPosition position, int32_t depth, auto mask = 0>
class TQue : public TQueBind<position, position, depth, mask> {};

class TPipe;
inline TPipe* latest_pipe = nullptr;

class TPipe {
public:
    TPipe(NPU_EMU_AT) : handle_{int64_t(npu_emu::ask(at, "TPipe").words[0])} { latest_pipe = this; }
    TPipe(const TPipe&) = delete;

    template <TPosition from, TPosition to, int32_t depth, auto mask>
    bool InitBuffer(TQueBind<from, to, depth, mask>& queue, uint8_t buffers, uint32_t bytes, NPU_EMU_AT) {
        const auto answer = from == TPosition::VECIN && to == TPosition::VECOUT
            ? npu_emu::ask(at, "queue", handle_, "VECIN to VECOUT", buffers, bytes, depth)
            : npu_emu::ask(at, "queue", handle_, queue.position, buffers, bytes, depth);
        return queue.handle_.number = answer.words[0], true;
    }
    template <TPosition position>
    bool InitBuffer(TBuf<position>& buffer, uint32_t bytes, NPU_EMU_AT) {
        return buffer.whole_ = LocalTensor<uint8_t>(npu_emu::ask(at, "buffer", handle_, bytes, position), position), true;
    }

    TEventID FetchEventID(HardEvent event, NPU_EMU_AT) { return npu_emu::ask(at, "fetch_event_id", handle_, event).words[0]; }
    template <HardEvent event>
    TEventID FetchEventID(NPU_EMU_AT) { return FetchEventID(event, at); }
    template <HardEvent event>
    TEventID AllocEventID(NPU_EMU_AT) { return npu_emu::ask(at, "alloc_event_id", handle_, event).words[0]; }
    template <HardEvent event>
    void ReleaseEventID(TEventID id, NPU_EMU_AT) { npu_emu::tell(at, "release_event_id", handle_, event, id); }

    void Init() { latest_pipe = this; }
    void Reset(NPU_EMU_AT) { npu_emu::tell(at, "reset", handle_); }
    void Destroy(NPU_EMU_AT) { npu_emu::tell(at, "destroy", handle_); }
    ~TPipe() { Destroy(npu_emu::latest); }

private:
    npu_emu::Handle handle_;
};

}  // namespace AscendC

inline AscendC::TPipe* GetTPipePtr() { return AscendC::latest_pipe; }
namespace AscendC {
using ::GetTPipePtr;
}
