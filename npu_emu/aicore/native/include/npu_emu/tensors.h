// GlobalTensor and LocalTensor, which are only addresses.
#pragma once

namespace npu_emu {

// Argument n is mapped at arguments + n * ARGUMENT_SPAN, so that a pointer tells whose it is.
constexpr int64_t ARGUMENT_SPAN = int64_t(1) << 34;
inline char* arguments;

template <typename T, typename Tensor>
T get_value(const Tensor& x, int64_t index, Line at) {
    const Answer answer = ask(at, "get_value", x, index);
    std::remove_cv_t<T> value;
    memcpy((void*)&value, answer.words, sizeof value);
    return value;
}

// What x(i) gives. An operator has no default arguments, so it is laid to the latest call's line.
template <typename T, typename Tensor>
struct Element {
    Tensor tensor;
    int64_t index;
    operator T() const { return tensor.GetValue(index, latest); }
    void operator=(T value) const { tensor.SetValue(index, value, latest); }
    void operator=(const Element& other) const { *this = T(other); }
};

// What a + b gives for tensors. Assigning it to one runs the instruction on all of that one.
template <typename Tensor>
struct Pending {
    const char* function;
    Tensor a, b;
};

}  // namespace npu_emu

namespace AscendC {

template <typename T>
class GlobalTensor {
public:
    using PrimType = T;

    void SetGlobalBuffer(T* start, uint64_t count = 0) { start_ = (char*)start, offset_ = 0, count_ = count; }
    T* GetPhyAddr(uint64_t index = 0) const { return (T*)(start_ + offset_) + index; }
    uint64_t GetSize() const { return count_; }
    template <CacheRwMode = CacheRwMode::RW>
    void SetL2CacheHint(CacheMode) {}

    GlobalTensor operator[](uint64_t index) const {
        GlobalTensor later = *this;
        later.offset_ += index * sizeof(T), later.count_ -= count_ ? index : 0;
        return later;
    }
    template <typename U>
    GlobalTensor<U> ReinterpretCast() const {
        return {start_, offset_, count_ * sizeof(T) / sizeof(U)};
    }

    T GetValue(uint64_t index, NPU_EMU_AT) const { return npu_emu::get_value<T>(*this, index, at); }
    void SetValue(uint64_t index, T value, NPU_EMU_AT) const { npu_emu::ask(at, "set_value", *this, int64_t(index), value); }
    npu_emu::Element<T, GlobalTensor> operator()(uint64_t index) const { return {*this, int64_t(index)}; }

    void put() const {
        const int64_t start = start_ ? start_ - npu_emu::arguments : INT64_MIN;
        npu_emu::put_tagged("global", start, offset_, npu_emu::dtype_of<T>());
    }

    char* start_ = nullptr;
    int64_t offset_ = 0;
    uint64_t count_ = 0;
};

template <typename T>
class LocalTensor {
public:
    using PrimType = T;

    LocalTensor() = default;
    // From the emulator's answer: a buffer's handle, its address and its bytes.
    explicit LocalTensor(npu_emu::Answer answer, TPosition position)
        : handle_(answer.words[0]), address_(answer.words[1]), bytes_(answer.words[2]), position_(position) {}
    LocalTensor(TPosition position, uint32_t address, uint32_t count, NPU_EMU_AT)
        : LocalTensor(npu_emu::ask(at, "local_tensor", position, address, count * sizeof(T), "u1"), position) {}

    uint64_t GetPhyAddr(uint32_t index = 0) const { return address_ + index * sizeof(T); }
    int32_t GetPosition() const { return int32_t(position_); }
    uint32_t GetSize() const { return bytes_ / sizeof(T); }
    uint32_t GetLength() const { return bytes_; }
    void SetSize(uint32_t count) { bytes_ = count * sizeof(T); }
    void SetBufferLen(uint32_t bytes) { bytes_ = bytes; }

    LocalTensor operator[](uint32_t index) const {
        LocalTensor later = *this;
        const int64_t bytes = int32_t(index) * int64_t(sizeof(T));
        later.address_ += bytes, later.bytes_ -= bytes;
        return later;
    }
    template <typename U>
    LocalTensor<U> ReinterpretCast() const {
        LocalTensor<U> other;
        other.handle_ = handle_, other.address_ = address_, other.bytes_ = bytes_, other.position_ = position_;
        return other;
    }

    T GetValue(uint32_t index, NPU_EMU_AT) const { return npu_emu::get_value<T>(*this, index, at); }
    template <typename U>
    void SetValue(uint32_t index, U value, NPU_EMU_AT) const { npu_emu::tell(at, "set_value", *this, index, T(value)); }
    npu_emu::Element<T, LocalTensor> operator()(uint32_t index) const { return {*this, index}; }

    using Pending = npu_emu::Pending<LocalTensor>;
    Pending operator+(const LocalTensor& b) const { return {"add", *this, b}; }
    Pending operator-(const LocalTensor& b) const { return {"sub", *this, b}; }
    Pending operator*(const LocalTensor& b) const { return {"mul", *this, b}; }
    Pending operator/(const LocalTensor& b) const { return {"div", *this, b}; }
    template <typename Tensor>
    void operator=(const npu_emu::Pending<Tensor>& x) const {
        npu_emu::tell(npu_emu::latest, x.function, *this, x.a, x.b, GetSize());
    }

    void put() const { npu_emu::put_tagged("local", handle_, address_, npu_emu::dtype_of<T>()); }

    int64_t handle_ = -1, address_ = 0, bytes_ = 0;
    TPosition position_ = TPosition::MAX;
};

template <Hardware memory = Hardware::UB>
class LocalMemAllocator {
    using P = TPosition;
    static constexpr P positions[] = {P::GM, P::VECCALC, P::A1, P::A2, P::B2, P::CO1, P::C2, P::C2PIPE2GM};
    static constexpr uint32_t alignments[] = {1, 32, 32, 512, 512, 1024, 64, 128};

public:
    uint32_t GetCurAddr() const { return next_; }
    template <TPosition position, typename T>
    LocalTensor<T> Alloc(uint32_t count, NPU_EMU_AT) {
        const uint32_t address = next_;
        next_ += AlignUp(count * sizeof(T), alignments[int(memory)]);
        return LocalTensor<T>(position, address, count, at);
    }
    template <TPosition position, typename T, uint32_t count>
    LocalTensor<T> Alloc(NPU_EMU_AT) { return Alloc<position, T>(count, at); }
    template <typename T>
    LocalTensor<T> Alloc(uint32_t count, NPU_EMU_AT) { return Alloc<positions[int(memory)], T>(count, at); }
    template <typename T, uint32_t count>
    LocalTensor<T> Alloc(NPU_EMU_AT) { return Alloc<T>(count, at); }

private:
    uint32_t next_ = 0;
};

}  // namespace AscendC
