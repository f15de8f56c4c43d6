// The vector unit. Parameters have the widths of the instructions' fields, so C++ wraps them alike.
#pragma once

namespace npu_emu {

// A number of lanes, or two words of bits. One that is not to be set stands for the register.
struct Mask {
    uint64_t words[2];
    int count;
    template <typename T, typename = std::enable_if_t<std::is_integral_v<T> || std::is_enum_v<T>>>
    Mask(T lanes) : words{uint64_t(lanes)}, count(1) {}
    Mask(const uint64_t* bits) : words{bits[0], bits[1]}, count(2) {}
    Mask unless_held(bool sets) const {
        Mask mask = *this;
        return mask.count *= sets, mask;
    }
    void put() const {
        count == 2 ? put_list(words[0], words[1]) : count ? npu_emu::put(words[0]) : raw("null");
    }
};

}  // namespace npu_emu

namespace AscendC {

struct UnaryRepeatParams {
    uint16_t dstBlkStride = 1, srcBlkStride = 1;
    uint8_t dstRepStride = 8, srcRepStride = 8;
    void put() const { npu_emu::put_list(dstBlkStride, srcBlkStride, dstRepStride, srcRepStride); }
};

struct BinaryRepeatParams {
    uint8_t dstBlkStride = 1, src0BlkStride = 1, src1BlkStride = 1;
    uint8_t dstRepStride = 8, src0RepStride = 8, src1RepStride = 8;
    void put() const {
        npu_emu::put_list(dstBlkStride, src0BlkStride, src1BlkStride, dstRepStride, src0RepStride, src1RepStride);
    }
};

struct CopyRepeatParams {
    uint16_t dstStride = 1, srcStride = 1, dstRepeatSize = 8, srcRepeatSize = 8;
    void put() const { npu_emu::put_list(dstStride, srcStride, dstRepeatSize, srcRepeatSize); }
};

struct BrcbRepeatParams {
    uint16_t dstBlkStride = 1, dstRepStride = 8;
    void put() const { npu_emu::put_list(dstBlkStride, dstRepStride); }
};

struct GatherMaskParams {
    uint8_t src0BlockStride = 1;
    uint16_t repeatTimes = 0, src0RepeatStride = 8;
    uint8_t src1RepeatStride = 8;
    void put() const { npu_emu::put_list(src0BlockStride, repeatTimes, src0RepeatStride, src1RepeatStride); }
};

#define NPU_EMU_IN(T, name) const LocalTensor<T>& name
#define NPU_EMU_SPREAD(...) __VA_ARGS__

// Both forms of an instruction. The last three arguments are lists in brackets.
#define NPU_EMU_FORMS(Name, function, Strides, types, parameters, arguments)                               \
    template <NPU_EMU_SPREAD types, bool = true>                                                           \
    void Name(NPU_EMU_SPREAD parameters, int32_t count, NPU_EMU_AT) {                                      \
        npu_emu::tell(at, function, NPU_EMU_SPREAD arguments, count);                                      \
    }                                                                                                      \
    template <NPU_EMU_SPREAD types, bool sets_mask = true>                                                 \
    void Name(NPU_EMU_SPREAD parameters, npu_emu::Mask mask, uint8_t repeats, const Strides& strides,      \
              NPU_EMU_AT) {                                                                                \
        npu_emu::tell(at, function, NPU_EMU_SPREAD arguments, mask.unless_held(sets_mask), repeats, strides); \
    }
#define NPU_EMU_UNARY(Name, function) \
    NPU_EMU_FORMS(Name, function, UnaryRepeatParams, (typename T), (NPU_EMU_IN(T, dst), NPU_EMU_IN(T, src)), (dst, src))
#define NPU_EMU_BINARY(Name, function)                              \
    NPU_EMU_FORMS(Name, function, BinaryRepeatParams, (typename T), \
                  (NPU_EMU_IN(T, dst), NPU_EMU_IN(T, a), NPU_EMU_IN(T, b)), (dst, a, b))
#define NPU_EMU_WITH_SCALAR(Name, function)                        \
    NPU_EMU_FORMS(Name, function, UnaryRepeatParams, (typename T), \
                  (NPU_EMU_IN(T, dst), NPU_EMU_IN(T, src), npu_emu::Same<T> scalar), (dst, src, scalar))

NPU_EMU_BINARY(Add, "add")
NPU_EMU_BINARY(Sub, "sub")
NPU_EMU_BINARY(Mul, "mul")
NPU_EMU_BINARY(Div, "div")
NPU_EMU_BINARY(Max, "maximum")
NPU_EMU_BINARY(Min, "minimum")
NPU_EMU_BINARY(And, "bitwise_and")
NPU_EMU_BINARY(Or, "bitwise_or")
NPU_EMU_BINARY(AddRelu, "add_relu")
NPU_EMU_BINARY(SubRelu, "sub_relu")
NPU_EMU_BINARY(FusedMulAdd, "fused_mul_add")
NPU_EMU_UNARY(Exp, "exp")
NPU_EMU_UNARY(Ln, "ln")
NPU_EMU_UNARY(Abs, "absolute")
NPU_EMU_UNARY(Sqrt, "sqrt")
NPU_EMU_UNARY(Rsqrt, "rsqrt")
NPU_EMU_UNARY(Reciprocal, "reciprocal")
NPU_EMU_UNARY(Relu, "relu")
NPU_EMU_UNARY(Not, "bitwise_not")
NPU_EMU_WITH_SCALAR(Adds, "adds")
NPU_EMU_WITH_SCALAR(Muls, "muls")
NPU_EMU_WITH_SCALAR(Maxs, "maxs")
NPU_EMU_WITH_SCALAR(Mins, "mins")
NPU_EMU_WITH_SCALAR(LeakyRelu, "leaky_relu")
NPU_EMU_WITH_SCALAR(ShiftLeft, "shift_left")
NPU_EMU_WITH_SCALAR(ShiftRight, "shift_right")
NPU_EMU_FORMS(Copy, "copy", CopyRepeatParams, (typename T), (NPU_EMU_IN(T, dst), NPU_EMU_IN(T, src)), (dst, src))
NPU_EMU_FORMS(MulAddDst, "mul_add_dst", BinaryRepeatParams, (typename T, typename U),
              (NPU_EMU_IN(T, dst), NPU_EMU_IN(U, a), NPU_EMU_IN(U, b)), (dst, a, b))
NPU_EMU_FORMS(Axpy, "axpy", UnaryRepeatParams, (typename T, typename U),
              (NPU_EMU_IN(T, dst), NPU_EMU_IN(U, src), npu_emu::Same<U> scalar), (dst, src, scalar))
NPU_EMU_FORMS(Cast, "cast", UnaryRepeatParams, (typename T, typename U),
              (NPU_EMU_IN(T, dst), NPU_EMU_IN(U, src), RoundMode mode), (dst, src, mode))
NPU_EMU_FORMS(Compare, "compare", BinaryRepeatParams, (typename T, typename U),
              (NPU_EMU_IN(U, dst), NPU_EMU_IN(T, a), NPU_EMU_IN(T, b), CMPMODE mode), (dst, a, b, mode))
NPU_EMU_FORMS(CompareScalar, "compare", UnaryRepeatParams, (typename T, typename U),
              (NPU_EMU_IN(U, dst), NPU_EMU_IN(T, a), npu_emu::Same<T> b, CMPMODE mode), (dst, a, b, mode))
NPU_EMU_FORMS(Compares, "compare", UnaryRepeatParams, (typename T, typename U),
              (NPU_EMU_IN(U, dst), NPU_EMU_IN(T, a), npu_emu::Same<T> b, CMPMODE mode), (dst, a, b, mode))

#define NPU_EMU_SELECT(Second)                                                                             \
    template <typename T, typename U>                                                                      \
    void Select(NPU_EMU_IN(T, dst), NPU_EMU_IN(U, bits), NPU_EMU_IN(T, a), Second b, SELMODE mode,         \
                uint32_t count, NPU_EMU_AT) {                                                              \
        const npu_emu::Keyword reuse{"=reuses_bits", mode == SELMODE::VSEL_CMPMASK_SPR};                   \
        npu_emu::tell(at, "select", dst, bits, a, b, count, reuse);                                        \
    }                                                                                                      \
    template <typename T, typename U, bool sets_mask = true>                                               \
    void Select(NPU_EMU_IN(T, dst), NPU_EMU_IN(U, bits), NPU_EMU_IN(T, a), Second b, SELMODE mode,         \
                npu_emu::Mask mask, uint8_t repeats, const BinaryRepeatParams& strides, NPU_EMU_AT) {      \
        const npu_emu::Keyword reuse{"=reuses_bits", mode == SELMODE::VSEL_CMPMASK_SPR};                   \
        npu_emu::tell(at, "select", dst, bits, a, b, mask.unless_held(sets_mask), repeats, strides, reuse); \
    }
NPU_EMU_SELECT(const LocalTensor<T>&)
NPU_EMU_SELECT(npu_emu::Same<T>)

// Functions of the library, with or without a tensor for their scratch.
#define NPU_EMU_LIBRARY(Name, function)                                                                    \
    template <typename T, bool = false>                                                                    \
    void Name(NPU_EMU_IN(T, dst), NPU_EMU_IN(T, src), uint32_t count, NPU_EMU_AT) {                        \
        npu_emu::tell(at, function, dst, src, count);                                                      \
    }                                                                                                      \
    template <typename T, bool = false>                                                                    \
    void Name(NPU_EMU_IN(T, dst), NPU_EMU_IN(T, src), NPU_EMU_IN(uint8_t, ), uint32_t count, NPU_EMU_AT) { \
        Name(dst, src, count, at);                                                                         \
    }
NPU_EMU_LIBRARY(Sigmoid, "sigmoid")
NPU_EMU_LIBRARY(Silu, "silu")
NPU_EMU_LIBRARY(Tanh, "tanh")

template <typename T, bool = true>
void Duplicate(NPU_EMU_IN(T, dst), npu_emu::Same<T> scalar, int32_t count, NPU_EMU_AT) {
    npu_emu::tell(at, "duplicate", dst, scalar, count);
}
template <typename T, bool sets_mask = true>
void Duplicate(NPU_EMU_IN(T, dst), npu_emu::Same<T> scalar, npu_emu::Mask mask, uint8_t repeats,
               uint16_t block_stride, uint8_t repeat_stride, NPU_EMU_AT) {
    npu_emu::tell(at, "duplicate", dst, scalar, mask.unless_held(sets_mask), repeats, block_stride, repeat_stride);
}
template <typename T>
void Brcb(NPU_EMU_IN(T, dst), NPU_EMU_IN(T, src), uint8_t repeats, const BrcbRepeatParams& strides, NPU_EMU_AT) {
    npu_emu::tell(at, "brcb", dst, src, repeats, strides);
}
template <typename T>
void Gather(NPU_EMU_IN(T, dst), NPU_EMU_IN(T, src), NPU_EMU_IN(uint32_t, offsets), uint32_t base, uint32_t count,
            NPU_EMU_AT) {
    npu_emu::tell(at, "gather", dst, src, offsets, base, count);
}
template <typename T, typename Pattern>
void GatherMask(NPU_EMU_IN(T, dst), NPU_EMU_IN(T, src), const Pattern& pattern, bool counts, uint32_t count,
                const GatherMaskParams& how, uint64_t& kept, NPU_EMU_AT) {
    kept = npu_emu::ask(at, "gather_mask", dst, src, pattern, npu_emu::Mask(count).unless_held(counts), how).words[0];
}
template <typename T>
void CreateVecIndex(NPU_EMU_IN(T, dst), npu_emu::Same<T> first, uint32_t count, NPU_EMU_AT) {
    npu_emu::tell(at, "create_vec_index", dst, first, count);
}
template <typename T>
void ArithProgression(NPU_EMU_IN(T, dst), npu_emu::Same<T> first, npu_emu::Same<T> step, int32_t count, NPU_EMU_AT) {
    npu_emu::tell(at, "create_vec_index", dst, first, count, step);
}
#define NPU_EMU_BROADCAST(Name, ...)                                                                       \
    template <typename T, int32_t rank, int32_t axis, bool = false>                                        \
    void Name(NPU_EMU_IN(T, dst), NPU_EMU_IN(T, src), const uint32_t* to, const uint32_t* from,            \
              ##__VA_ARGS__, NPU_EMU_AT) {                                                                 \
        npu_emu::tell(at, "broadcast", dst, src, npu_emu::Items<uint32_t>{to, rank},                       \
                      npu_emu::Items<uint32_t>{from, rank});                                               \
    }
NPU_EMU_BROADCAST(Broadcast)
NPU_EMU_BROADCAST(Broadcast, const LocalTensor<uint8_t>&)
NPU_EMU_BROADCAST(BroadCast)
NPU_EMU_BROADCAST(BroadCast, const LocalTensor<uint8_t>&)
template <typename T>
void Transpose(NPU_EMU_IN(T, dst), NPU_EMU_IN(T, src), NPU_EMU_AT) { npu_emu::tell(at, "transpose", dst, src); }

template <typename T, MaskMode = MaskMode::NORMAL>
void SetVectorMask(uint64_t high, uint64_t low, NPU_EMU_AT) { npu_emu::tell(at, "set_vector_mask", high, low); }
template <typename T, MaskMode = MaskMode::NORMAL>
void SetVectorMask(int32_t lanes, NPU_EMU_AT) { npu_emu::tell(at, "set_vector_mask", lanes); }
namespace AscendCUtils {
template <typename T>
void SetMask(int32_t lanes, NPU_EMU_AT) { SetVectorMask<T>(lanes, at); }
}  // namespace AscendCUtils
inline void ResetMask(NPU_EMU_AT) { npu_emu::tell(at, "reset_mask"); }
inline void SetMaskCount(NPU_EMU_AT) { npu_emu::tell(at, "set_mask_count"); }
inline void SetMaskNorm(NPU_EMU_AT) { npu_emu::tell(at, "set_mask_norm"); }
inline void SetDeqScale(half scale, NPU_EMU_AT) { npu_emu::tell(at, "set_deq_scale", scale); }

}  // namespace AscendC
