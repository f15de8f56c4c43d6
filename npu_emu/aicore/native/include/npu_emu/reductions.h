// Reductions and sorting.
#pragma once

namespace AscendC {

#define NPU_EMU_STRIDES int32_t dst_stride, int32_t block_stride, int32_t repeat_stride
#define NPU_EMU_REDUCE(function, ...)                                                                   \
    npu_emu::tell(at, function, dst, src, mask.unless_held(sets_mask), repeats, dst_stride, block_stride, \
                  repeat_stride, ##__VA_ARGS__)

#define NPU_EMU_OF_REPEATS(Name, function)                                                               \
    template <typename T, bool sets_mask = true>                                                         \
    void Name(NPU_EMU_IN(T, dst), NPU_EMU_IN(T, src), npu_emu::Mask mask, int32_t repeats, NPU_EMU_STRIDES, \
              ReduceOrder order = ReduceOrder::ORDER_VALUE_INDEX, NPU_EMU_AT) {                          \
        NPU_EMU_REDUCE(function, order);                                                                 \
    }
NPU_EMU_OF_REPEATS(WholeReduceSum, "whole_reduce_sum")
NPU_EMU_OF_REPEATS(WholeReduceMax, "whole_reduce_max")
NPU_EMU_OF_REPEATS(WholeReduceMin, "whole_reduce_min")

// These take the repeats before the mask.
#define NPU_EMU_OF_GROUPS(Name, function)                                                                \
    template <typename T, bool sets_mask = true>                                                         \
    void Name(NPU_EMU_IN(T, dst), NPU_EMU_IN(T, src), int32_t repeats, npu_emu::Mask mask, NPU_EMU_STRIDES, \
              NPU_EMU_AT) {                                                                              \
        NPU_EMU_REDUCE(function);                                                                        \
    }
NPU_EMU_OF_GROUPS(BlockReduceSum, "block_reduce_sum")
NPU_EMU_OF_GROUPS(BlockReduceMax, "block_reduce_max")
NPU_EMU_OF_GROUPS(BlockReduceMin, "block_reduce_min")
NPU_EMU_OF_GROUPS(PairReduceSum, "pair_reduce_sum")

// The newer names.
#define NPU_EMU_BY_TYPE(Name, scope)                                                                     \
    template <ReduceType type, typename T, typename U = T, bool sets_mask = true>                        \
    void Name(NPU_EMU_IN(T, dst), NPU_EMU_IN(U, src), npu_emu::Mask mask, int32_t repeats, NPU_EMU_STRIDES, \
              ReduceOrder order = ReduceOrder::ORDER_VALUE_INDEX, NPU_EMU_AT) {                          \
        const char* functions[] = {scope "_reduce_sum", scope "_reduce_max", scope "_reduce_min"};       \
        NPU_EMU_REDUCE(functions[int(type)], order);                                                     \
    }
NPU_EMU_BY_TYPE(ReduceRepeat, "whole")
NPU_EMU_BY_TYPE(ReduceDataBlock, "block")
NPU_EMU_BY_TYPE(ReducePairElem, "pair")

#define NPU_EMU_OF_ALL(Name, function)                                                                   \
    template <typename T, bool = true>                                                                   \
    void Name(NPU_EMU_IN(T, dst), NPU_EMU_IN(T, src), NPU_EMU_IN(T, work), int32_t count,                \
              bool index = false, NPU_EMU_AT) {                                                          \
        npu_emu::tell(at, function, dst, src, work, count, npu_emu::Keyword{"=index", index});           \
    }                                                                                                    \
    template <typename T>                                                                                \
    void Name(NPU_EMU_IN(T, dst), NPU_EMU_IN(T, src), NPU_EMU_IN(T, work), npu_emu::Mask mask,           \
              int32_t repeats, int32_t stride, bool index = false, NPU_EMU_AT) {                         \
        npu_emu::tell(at, function, dst, src, work, mask, repeats, stride, npu_emu::Keyword{"=index", index}); \
    }
NPU_EMU_OF_ALL(ReduceSum, "reduce_sum")
NPU_EMU_OF_ALL(ReduceMax, "reduce_max")
NPU_EMU_OF_ALL(ReduceMin, "reduce_min")

// The library's forms for a matrix whose rows are padded to whole blocks. R is the reduced axis.
namespace Pattern::Reduce {
using AR = std::integral_constant<int, 1>;
using RA = std::integral_constant<int, 0>;
}  // namespace Pattern::Reduce

#define NPU_EMU_ALONG(Name, kind)                                                                        \
    template <typename T, typename Axis, bool = false>                                                   \
    void Name(NPU_EMU_IN(T, dst), NPU_EMU_IN(T, src), const uint32_t* shape, bool, NPU_EMU_AT) {         \
        npu_emu::tell(at, "reduce_along", kind, dst, src, shape[0], shape[1], Axis::value);              \
    }                                                                                                    \
    template <typename T, typename Axis, bool = false>                                                   \
    void Name(NPU_EMU_IN(T, dst), NPU_EMU_IN(T, src), NPU_EMU_IN(uint8_t, ), const uint32_t* shape, bool, \
              NPU_EMU_AT) {                                                                              \
        Name<T, Axis>(dst, src, shape, true, at);                                                        \
    }
NPU_EMU_ALONG(ReduceSum, "Sum")
NPU_EMU_ALONG(ReduceMax, "Max")
NPU_EMU_ALONG(ReduceMin, "Min")

struct SumParams {
    uint32_t outter, inner, n;
};
template <typename T>
void Sum(NPU_EMU_IN(T, dst), NPU_EMU_IN(T, src), const SumParams& shape, NPU_EMU_AT) {
    if (shape.inner * sizeof(T) / 32 != (shape.n * sizeof(T) + 31) / 32) npu_emu::unsupported(at, "Sum of such rows");
    npu_emu::tell(at, "reduce_along", "Sum", dst, src, shape.outter, shape.n, 1);
}

template <typename T>
struct MrgSortSrcList {
    LocalTensor<T> src1, src2, src3, src4;
};

struct MrgSort4Info {
    uint16_t elementLengths[4] = {};
    bool ifExhaustedSuspension = false;
    uint16_t validBit = 15, repeatTimes = 1;
    MrgSort4Info() = default;
    MrgSort4Info(const uint16_t* lengths, bool stops, uint16_t valid, uint16_t repeats)
        : elementLengths{lengths[0], lengths[1], lengths[2], lengths[3]}, ifExhaustedSuspension(stops),
          validBit(valid), repeatTimes(repeats) {}
};

inline npu_emu::Answer merged_counts;

template <typename T>
void MrgSort(NPU_EMU_IN(T, dst), const MrgSortSrcList<T>& src, const MrgSort4Info& how, NPU_EMU_AT) {
    const LocalTensor<T> lists[] = {src.src1, src.src2, src.src3, src.src4};
    const int count = __builtin_popcount(how.validBit & 15);
    merged_counts = npu_emu::ask(at, "mrg_sort", dst, npu_emu::Items<LocalTensor<T>>{lists, count},
                                 npu_emu::Items<uint16_t>{how.elementLengths, count}, how.ifExhaustedSuspension,
                                 how.repeatTimes);
}
template <typename T, bool stops = false>
void MrgSort(NPU_EMU_IN(T, dst), const MrgSortSrcList<T>& src, const uint16_t* lengths, uint32_t* taken,
             uint16_t valid, int32_t repeats, NPU_EMU_AT) {
    MrgSort(dst, src, MrgSort4Info(lengths, stops, valid, repeats), at);
    for (int i = 0; i < 4; i++) taken[i] = merged_counts.words[i];
}
inline void GetMrgSortResult(uint16_t& first, uint16_t& second, uint16_t& third, uint16_t& fourth) {
    const auto& counts = merged_counts.words;
    first = counts[0], second = counts[1], third = counts[2], fourth = counts[3];
}

template <typename T>
void Sort32(NPU_EMU_IN(T, dst), NPU_EMU_IN(T, scores), NPU_EMU_IN(uint32_t, indices), int32_t repeats, NPU_EMU_AT) {
    npu_emu::tell(at, "sort32", dst, scores, indices, repeats);
}
template <typename T, bool sorts_all>
void Sort(NPU_EMU_IN(T, dst), NPU_EMU_IN(T, scores), NPU_EMU_IN(uint32_t, indices), NPU_EMU_IN(T, ),
          int32_t repeats, NPU_EMU_AT) {
    npu_emu::tell(at, sorts_all ? "sort" : "sort32", dst, scores, indices, repeats);
}
// This chip sorts scores as they lie.
template <typename T>
void Concat(LocalTensor<T>& dst, NPU_EMU_IN(T, src), NPU_EMU_IN(T, ), int32_t) { dst = src; }
template <typename T>
void Extract(NPU_EMU_IN(T, scores), NPU_EMU_IN(uint32_t, indices), NPU_EMU_IN(T, records), int32_t repeats, NPU_EMU_AT) {
    npu_emu::tell(at, "extract", scores, indices, records, repeats);
}
template <typename T>
constexpr uint32_t GetSortLen(uint32_t count) { return count * 8 / sizeof(T); }
template <typename T>
constexpr uint32_t GetSortOffset(uint32_t count) { return GetSortLen<T>(count); }

}  // namespace AscendC
