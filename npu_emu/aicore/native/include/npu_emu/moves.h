// Copies, atomics and the cube. A call that writes global memory waits until that is done.
#pragma once

#define NPU_EMU_FIELDS(Type, ...) \
    void put() const { ::npu_emu::put_tagged(Type, __VA_ARGS__); }

namespace npu_emu {
template <typename Tensor, typename... Arguments>
void move(Line at, const char* function, const Tensor& dst, const Arguments&... arguments) {
    if constexpr (std::is_same_v<Tensor, AscendC::GlobalTensor<typename Tensor::PrimType>>) {
        ask(at, function, dst, arguments...);
    } else {
        tell(at, function, dst, arguments...);
    }
}
}  // namespace npu_emu

namespace AscendC {

struct DataCopyParams {
    uint16_t blockCount = 1, blockLen = 0;
    union { uint16_t srcStride = 0, srcGap; };
    union { uint16_t dstStride = 0, dstGap; };
    DataCopyParams() = default;
    DataCopyParams(uint16_t count, uint16_t length, uint16_t src, uint16_t dst)
        : blockCount(count), blockLen(length), srcStride(src), dstStride(dst) {}
    NPU_EMU_FIELDS("DataCopyParams", blockCount, blockLen, srcStride, dstStride)
};

struct DataCopyExtParams {
    uint16_t blockCount = 1;
    uint32_t blockLen = 0, srcStride = 0, dstStride = 0, rsv = 0;
    DataCopyExtParams() = default;
    DataCopyExtParams(uint16_t count, uint32_t length, uint32_t src, uint32_t dst, uint32_t)
        : blockCount(count), blockLen(length), srcStride(src), dstStride(dst) {}
    NPU_EMU_FIELDS("DataCopyParams", blockCount, blockLen, srcStride, dstStride)
};

template <typename T>
struct DataCopyPadExtParams {
    bool isPad = false;
    uint8_t leftPadding = 0, rightPadding = 0;
    T paddingValue = 0;
    DataCopyPadExtParams() = default;
    DataCopyPadExtParams(bool pads, uint8_t left, uint8_t right, T value)
        : isPad(pads), leftPadding(left), rightPadding(right), paddingValue(value) {}
    NPU_EMU_FIELDS("DataCopyPadParams", isPad, leftPadding, rightPadding, paddingValue)
};
// Its value holds the bits of an element.
using DataCopyPadParams = DataCopyPadExtParams<uint64_t>;

struct Nd2NzParams {
    uint16_t ndNum = 0, nValue = 0, dValue = 0, srcNdMatrixStride = 0, srcDValue = 0;
    uint16_t dstNzC0Stride = 0, dstNzNStride = 0, dstNzMatrixStride = 0;
    Nd2NzParams() = default;
    Nd2NzParams(uint16_t matrices, uint16_t rows, uint16_t columns, uint16_t matrix_pitch, uint16_t row_pitch,
                uint16_t group_stride, uint16_t row_stride, uint16_t matrix_stride)
        : ndNum(matrices), nValue(rows), dValue(columns), srcNdMatrixStride(matrix_pitch), srcDValue(row_pitch),
          dstNzC0Stride(group_stride), dstNzNStride(row_stride), dstNzMatrixStride(matrix_stride) {}
    NPU_EMU_FIELDS("Nd2NzParams", ndNum, nValue, dValue, srcNdMatrixStride, srcDValue, dstNzC0Stride,
                   dstNzNStride, dstNzMatrixStride)
};

#define NPU_EMU_COPIES(Dst, Src)                                                                 \
    template <typename T>                                                                        \
    void DataCopy(const Dst<T>& dst, const Src<T>& src, uint32_t count, NPU_EMU_AT) {            \
        npu_emu::move(at, "data_copy", dst, src, count);                                         \
    }                                                                                            \
    template <typename T, typename U = T>                                                        \
    void DataCopy(const Dst<T>& dst, const Src<U>& src, const DataCopyParams& how, NPU_EMU_AT) { \
        npu_emu::move(at, "data_copy", dst, src, how);                                           \
    }                                                                                            \
    template <typename T>                                                                        \
    void DataCopy(const Dst<T>& dst, const Src<T>& src, const Nd2NzParams& how, NPU_EMU_AT) {    \
        npu_emu::move(at, "data_copy", dst, src, how);                                           \
    }
NPU_EMU_COPIES(LocalTensor, GlobalTensor)
NPU_EMU_COPIES(GlobalTensor, LocalTensor)
NPU_EMU_COPIES(LocalTensor, LocalTensor)

template <typename T>
void DataCopyPad(const LocalTensor<T>& dst, const GlobalTensor<T>& src, const DataCopyExtParams& how,
                 const DataCopyPadExtParams<npu_emu::Same<T>>& padding, NPU_EMU_AT) {
    npu_emu::tell(at, "data_copy_pad", dst, src, how, padding);
}
template <typename T>
void DataCopyPad(const LocalTensor<T>& dst, const GlobalTensor<T>& src, const DataCopyParams& how,
                 const DataCopyPadParams& padding, NPU_EMU_AT) {
    DataCopyPadExtParams<T> typed(padding.isPad, padding.leftPadding, padding.rightPadding, 0);
    memcpy((void*)&typed.paddingValue, &padding.paddingValue, sizeof(T));
    npu_emu::tell(at, "data_copy_pad", dst, src, how, typed);
}
template <typename T>
void DataCopyPad(const GlobalTensor<T>& dst, const LocalTensor<T>& src, const DataCopyExtParams& how, NPU_EMU_AT) {
    npu_emu::ask(at, "data_copy_pad", dst, src, how);
}
template <typename T>
void DataCopyPad(const GlobalTensor<T>& dst, const LocalTensor<T>& src, const DataCopyParams& how, NPU_EMU_AT) {
    npu_emu::ask(at, "data_copy_pad", dst, src, how);
}
template <typename T, TPosition = TPosition::MAX>
void SetPadValue(T value, NPU_EMU_AT) { npu_emu::tell(at, "set_pad_value", value); }

template <typename T>
void SetAtomicAdd(NPU_EMU_AT) { npu_emu::tell(at, "set_atomic_add", npu_emu::dtype_of<T>()); }
template <typename T>
void SetAtomicMax(NPU_EMU_AT) { npu_emu::tell(at, "set_atomic_max", npu_emu::dtype_of<T>()); }
template <typename T>
void SetAtomicMin(NPU_EMU_AT) { npu_emu::tell(at, "set_atomic_min", npu_emu::dtype_of<T>()); }
inline void SetAtomicNone(NPU_EMU_AT) { npu_emu::tell(at, "set_atomic_none"); }
inline void DisableDmaAtomic(NPU_EMU_AT) { SetAtomicNone(at); }

struct LoadData2DParams {
    uint16_t startIndex = 0;
    uint8_t repeatTimes = 0;
    uint16_t srcStride = 0;
    uint8_t sid = 0;
    uint16_t dstGap = 0;
    bool ifTranspose = false;
    uint8_t addrMode = 0;
    NPU_EMU_FIELDS("LoadData2DParams", startIndex, repeatTimes, srcStride, sid, dstGap, ifTranspose, addrMode)
};
using LoadData2dParams = LoadData2DParams;

struct LoadData2dTransposeParams {
    uint16_t startIndex = 0;
    uint8_t repeatTimes = 0;
    uint16_t srcStride = 0, dstGap = 0, dstFracGap = 0;
    uint8_t addrMode = 0;
};

template <typename T>
struct InitConstValueParams {
    uint16_t repeatTimes = 0, blockNum = 0, dstGap = 0;
    T initValue = 0;
};

template <typename T>
void LoadData(const LocalTensor<T>& dst, const LocalTensor<T>& src, const LoadData2DParams& how, NPU_EMU_AT) {
    npu_emu::tell(at, "load_data", dst, src, how);
}
template <typename T>
void LoadData(const LocalTensor<T>& dst, const GlobalTensor<T>& src, const LoadData2DParams& how, NPU_EMU_AT) {
    npu_emu::tell(at, "load_data", dst, src, how);
}

template <typename T>
struct LoadData3DParamsV2 {
    uint8_t padList[4] = {};
    uint16_t l1H = 0, l1W = 0, channelSize = 0, kExtension = 0, mExtension = 0, kStartPt = 0, mStartPt = 0;
    uint8_t strideW = 1, strideH = 1, filterW = 1, filterH = 1, dilationFilterW = 1, dilationFilterH = 1;
    bool enTranspose = false, enSmallK = false;
    T padValue = 0;
    bool filterSizeW = false, filterSizeH = false, fMatrixCtrl = false;
};
template <typename T>
void LoadData(const LocalTensor<T>& dst, const LocalTensor<T>& src, const LoadData3DParamsV2<T>& how, NPU_EMU_AT) {
    const bool pads = how.padList[0] || how.padList[1] || how.padList[2] || how.padList[3];
    const bool has_window = how.strideW * how.strideH * how.filterW * how.filterH != 1 || how.filterSizeW || how.filterSizeH;
    if (pads || has_window || how.enSmallK) npu_emu::unsupported(at, "LoadData with a window, pads or enSmallK");
    npu_emu::tell(at, "load_matrix", dst, src, how.l1H * how.l1W, how.mStartPt, how.mExtension, how.kStartPt,
                  how.kExtension, how.enTranspose);
}

template <typename T>
void LoadDataWithTranspose(const LocalTensor<T>& dst, const LocalTensor<T>& src,
                           const LoadData2dTransposeParams& how, NPU_EMU_AT) {
    if (how.addrMode) npu_emu::unsupported(at, "LoadDataWithTranspose's addrMode");
    npu_emu::tell(at, "load_data_with_transpose", dst, src, how.startIndex, how.repeatTimes, how.srcStride,
                  how.dstGap, how.dstFracGap);
}
template <typename T>
void InitConstValue(const LocalTensor<T>& dst, const InitConstValueParams<npu_emu::Same<T>>& how, NPU_EMU_AT) {
    npu_emu::tell(at, "init_const_value", dst, how.repeatTimes, how.blockNum, how.dstGap, how.initValue);
}
template <typename T>
void Fill(const LocalTensor<T>& dst, const InitConstValueParams<npu_emu::Same<T>>& how, NPU_EMU_AT) {
    InitConstValue(dst, how, at);
}

struct MmadParams {
    uint16_t m = 0, n = 0, k = 0;
    uint8_t unitFlag = 0;
    bool cmatrixSource = false, cmatrixInitVal = true, kDirectionAlign = false;
    bool isBias = false, disableGemv = false;
    NPU_EMU_FIELDS("MmadParams", m, n, k, unitFlag, cmatrixSource, cmatrixInitVal && !isBias, kDirectionAlign)
};

template <typename C, typename A, typename B>
void Mmad(const LocalTensor<C>& c, const LocalTensor<A>& a, const LocalTensor<B>& b, const MmadParams& how, NPU_EMU_AT) {
    npu_emu::tell(at, "mmad", c, a, b, how);
}
template <typename C, typename A, typename B, typename Bias>
void Mmad(const LocalTensor<C>& c, const LocalTensor<A>& a, const LocalTensor<B>& b, const LocalTensor<Bias>& bias,
          const MmadParams& how, NPU_EMU_AT) {
    npu_emu::tell(at, "mmad", c, a, b, how, bias);
}

struct FixpipeParamsV220 {
    uint16_t nSize = 0, mSize = 0, srcStride = 0;
    uint32_t dstStride = 0;
    bool reluEn = false;
    QuantMode_t quantPre = NoQuant;
    uint64_t deqScalar = 0;
    uint16_t ndNum = 1, srcNdStride = 0, dstNdStride = 0;
    uint8_t unitFlag = 0;
    bool isChannelSplit = false;
    NPU_EMU_FIELDS("FixpipeParams", nSize, mSize, srcStride, dstStride, reluEn, quantPre, deqScalar, ndNum,
                   srcNdStride, dstNdStride, unitFlag)
};

struct FixpipeConfig {
    CO2Layout format;
    bool isToUB = false;
};
inline constexpr FixpipeConfig CFG_NZ{CO2Layout::NZ}, CFG_ROW_MAJOR{CO2Layout::ROW_MAJOR};

template <typename T, typename U, const FixpipeConfig& config = CFG_ROW_MAJOR, template <typename> typename Dst>
void Fixpipe(const Dst<T>& dst, const LocalTensor<U>& c, const FixpipeParamsV220& how, NPU_EMU_AT) {
    if (how.isChannelSplit) npu_emu::unsupported(at, "Fixpipe's isChannelSplit");
    npu_emu::move(at, "fixpipe", dst, c, how, config.format == CO2Layout::NZ);
}
template <typename T, typename U, const FixpipeConfig& config = CFG_ROW_MAJOR, template <typename> typename Dst>
void Fixpipe(const Dst<T>& dst, const LocalTensor<U>& c, const LocalTensor<uint64_t>& scales,
             const FixpipeParamsV220& how, NPU_EMU_AT) {
    if (how.isChannelSplit) npu_emu::unsupported(at, "Fixpipe's isChannelSplit");
    npu_emu::move(at, "fixpipe", dst, c, how, config.format == CO2Layout::NZ, scales);
}

// The older way out of L0C takes the rest of Fixpipe's fields from registers.
struct DataCopyCO12DstParams {
    uint16_t nSize = 0, mSize = 0;
    uint32_t dstStride = 0;
    uint16_t srcStride = 0;
    QuantMode_t quantPre = NoQuant;
    uint8_t reluPre = 0;
    bool channelSplit = false, nz2ndEn = false;
    uint8_t unitFlag = 0, sid = 0;
    DataCopyCO12DstParams() = default;
    DataCopyCO12DstParams(uint16_t n, uint16_t m, uint32_t dst, uint16_t src, QuantMode_t mode, uint8_t relu,
                          bool splits, bool to_nd)
        : nSize(n), mSize(m), dstStride(dst), srcStride(src), quantPre(mode), reluPre(relu), channelSplit(splits),
          nz2ndEn(to_nd) {}
};
inline FixpipeParamsV220 fixpipe_registers;
inline void SetFixpipeNz2ndFlag(uint16_t matrices, uint16_t src_stride, uint16_t dst_stride) {
    auto& held = fixpipe_registers;
    held.ndNum = matrices, held.srcNdStride = src_stride, held.dstNdStride = dst_stride;
}
template <typename T>
void SetFixPipeConfig(const LocalTensor<T>& x, bool clears = false, NPU_EMU_AT) {
    npu_emu::tell(at, "set_fix_pipe_config", x, clears);
}
inline void SetFixpipePreQuantFlag(uint64_t word) { fixpipe_registers.deqScalar = word; }

template <typename T, typename U, template <typename> typename Dst>
void DataCopy(const Dst<T>& dst, const LocalTensor<U>& c, const DataCopyCO12DstParams& how, NPU_EMU_AT) {
    FixpipeParamsV220 all = fixpipe_registers;
    all.nSize = how.nSize, all.mSize = how.mSize, all.srcStride = how.srcStride, all.dstStride = how.dstStride;
    all.reluEn = how.reluPre, all.quantPre = how.quantPre, all.unitFlag = how.unitFlag;
    all.isChannelSplit = how.channelSplit;
    how.nz2ndEn ? Fixpipe<T, U>(dst, c, all, at) : Fixpipe<T, U, CFG_NZ>(dst, c, all, at);
}

}  // namespace AscendC
