// Scalar types, enums and constants.
#pragma once

namespace npu_emu {

// A float of 16 bits, which takes part in scalar arithmetic as a float.
template <int exponent_bits>
struct Float16 {
    static constexpr int fraction_bits = 15 - exponent_bits, bias = (1 << (exponent_bits - 1)) - 1;
    static constexpr int infinity = ((1 << exponent_bits) - 1) << fraction_bits;
    uint16_t bits;

    Float16() = default;
    template <typename T, typename = std::enable_if_t<std::is_arithmetic_v<T>>>
    constexpr Float16(T x) : bits(nearest(double(x))) {}
    template <int other_bits>
    constexpr Float16(Float16<other_bits> x) : bits(nearest(float(x))) {}

    constexpr operator float() const {
        const int size = bits & 0x7FFF, exponent = size >> fraction_bits;
        const int fraction = size - (exponent << fraction_bits);
        double x = size > infinity ? NAN : INFINITY;
        if (size < infinity) x = (exponent ? fraction + (1 << fraction_bits) : fraction) * step(exponent);
        return float(bits >> 15 ? -x : x);
    }
    Float16& operator+=(float x) { return *this = *this + x; }
    Float16& operator-=(float x) { return *this = *this - x; }
    Float16& operator*=(float x) { return *this = *this * x; }
    Float16& operator/=(float x) { return *this = *this / x; }
    void put() const { npu_emu::put(float(*this)); }

private:
    // The distance of neighbouring values with that stored exponent.
    static constexpr double step(int exponent) {
        double x = 1;
        int power = (exponent ? exponent : 1) - bias - fraction_bits;
        for (; power < 0; power++) x /= 2;
        for (; power > 0; power--) x *= 2;
        return x;
    }

    static constexpr uint16_t nearest(double x) {
        if (x != x) return 0x7FFF;
        const int sign = __builtin_copysign(1, x) < 0 ? 0x8000 : 0;
        int exponent = 1;
        double steps = (sign ? -x : x) / step(exponent);
        for (; steps >= 2 << fraction_bits && exponent <= 2 * bias; steps /= 2) exponent++;
        if (exponent > 2 * bias) return sign | infinity;
        int whole = int(steps);
        whole += steps - whole > 0.5 || (steps - whole == 0.5 && whole % 2);
        return sign | (((exponent - 1) << fraction_bits) + whole);
    }
};

// NumPy's name for an element type, or "" if it has none.
template <typename T>
constexpr const char* dtype_of() {
    using U = std::remove_cv_t<T>;
    constexpr const char* integers[2][4] = {{"u1", "u2", "u4", "u8"}, {"i1", "i2", "i4", "i8"}};
    if constexpr (std::is_same_v<U, bool>) return "bool";
    else if constexpr (std::is_same_v<U, Float16<5>>) return "float16";
    else if constexpr (std::is_same_v<U, Float16<8>>) return "bfloat16";
    else if constexpr (std::is_floating_point_v<U>) return sizeof(U) == 4 ? "float32" : "float64";
    else if constexpr (std::is_enum_v<U>) return dtype_of<std::underlying_type_t<U>>();
    else if constexpr (std::is_integral_v<U>) return integers[std::is_signed_v<U>][__builtin_ctz(sizeof(U))];
    else return "";
}

// A parameter whose type the other arguments decide.
template <typename T>
using Same = typename std::enable_if<true, T>::type;

}  // namespace npu_emu

using half = npu_emu::Float16<5>;
using bfloat16_t = npu_emu::Float16<8>;
using __bf16_t = bfloat16_t;
using float16_t = half;
using float32_t = float;

#define NPU_EMU_ENUM(kind, Name, ...) \
    kind Name : int { __VA_ARGS__ };  \
    inline const char* names_of(Name) { return #__VA_ARGS__; }

NPU_EMU_ENUM(enum, pipe_t, PIPE_S, PIPE_V, PIPE_M, PIPE_MTE1, PIPE_MTE2, PIPE_MTE3, PIPE_ALL, PIPE_FIX)
NPU_EMU_ENUM(enum, QuantMode_t, NoQuant, F322F16, F322BF16, DEQF16, VDEQF16, QF322B8_PRE,
             VQF322B8_PRE, REQ8, VREQ8)
enum event_t : int { EVENT_ID0, EVENT_ID1, EVENT_ID2, EVENT_ID3, EVENT_ID4, EVENT_ID5, EVENT_ID6, EVENT_ID7 };

namespace AscendC {

using ::bfloat16_t;
using ::half;
using ::printf;
using TEventID = int8_t;

struct int4b_t {
    int8_t storage;
    int4b_t(int = 0) {}
    void put() const { npu_emu::put(storage); }
};

NPU_EMU_ENUM(enum class, TPosition, GM, A1, A2, B1, B2, C1, C2, CO1, CO2, VECIN, VECOUT, VECCALC,
             C2PIPE2GM, TSCM, MAX)
using QuePosition = TPosition;
enum class Hardware { GM, UB, L1, L0A, L0B, L0C, BIAS, FIXBUF };
NPU_EMU_ENUM(enum class, HardEvent, MTE2_MTE1, MTE1_MTE2, MTE1_M, M_MTE1, MTE2_V, V_MTE2, MTE3_V,
             V_MTE3, M_V, V_M, V_V, MTE3_MTE1, MTE1_MTE3, MTE1_V, MTE2_M, M_MTE2, V_MTE1, M_FIX, FIX_M,
             MTE3_MTE2, MTE2_MTE3, S_V, V_S, S_MTE2, MTE2_S, S_MTE3, MTE3_S, MTE2_FIX, FIX_MTE2, FIX_S,
             M_S, FIX_MTE3, MTE3_FIX, MTE1_FIX, FIX_MTE1, FIX_FIX, MAX)
NPU_EMU_ENUM(enum class, RoundMode, CAST_NONE, CAST_RINT, CAST_FLOOR, CAST_CEIL, CAST_ROUND,
             CAST_TRUNC, CAST_ODD)
NPU_EMU_ENUM(enum class, CMPMODE, LT, GT, EQ, LE, GE, NE)
enum class SELMODE { VSEL_CMPMASK_SPR, VSEL_TENSOR_SCALAR_MODE, VSEL_TENSOR_TENSOR_MODE };
enum class ReduceOrder { ORDER_VALUE_INDEX, ORDER_INDEX_VALUE, ORDER_ONLY_VALUE, ORDER_ONLY_INDEX };
inline const char* names_of(ReduceOrder) { return "value_index, index_value, only_value, only_index"; }
enum class ReduceType { SUM, MAX, MIN };
enum class MaskMode { NORMAL, COUNTER };
enum class CacheLine { SINGLE_CACHE_LINE, ENTIRE_DATA_CACHE };
enum class DcciDst { CACHELINE_ALL, CACHELINE_UB, CACHELINE_OUT, CACHELINE_ATOMIC };
enum class CacheMode { CACHE_MODE_DISABLE, CACHE_MODE_NORMAL, CACHE_MODE_LAST, CACHE_MODE_PERSISTENT };
enum class CacheRwMode { READ = 1, WRITE, RW };
enum class CO2Layout { NZ, ROW_MAJOR };
enum class MemDsbT { ALL, DDR, UB, SEQ };

constexpr int32_t ONE_BLK_SIZE = 32, DEFAULT_C0_SIZE = 32, ONE_REPEAT_BYTE_SIZE = 256, BLOCK_CUBE = 16;
constexpr int32_t DEFAULT_BLK_NUM = 8, DEFAULT_BLK_STRIDE = 1, DEFAULT_REPEAT_STRIDE = 8;
constexpr int32_t HALF_DEFAULT_REPEAT_STRIDE = 4, ONE_FOURTH_DEFAULT_REPEAT_STRIDE = 2;
constexpr int32_t MAX_REPEAT_TIMES = 255, ONE_BYTE_BIT_SIZE = 8, VECTOR_REG_WIDTH = 256;
constexpr int32_t ONE_REPEAT_FLOAT_SIZE = 64, ONE_REPEAT_HALF_SIZE = 128;
constexpr uint32_t TOTAL_UB_SIZE = 192 * 1024, TOTAL_VEC_LOCAL_SIZE = 184 * 1024;
constexpr uint64_t MASK_PLACEHOLDER = 0, FULL_MASK = ~0ull;
constexpr uint32_t F32_INF = 0x7F800000, F32_NEG_INF = 0xFF800000, F32_NAN = 0x7FC00000;
constexpr int16_t GetDataBlockSizeInBytes() { return ONE_BLK_SIZE; }

template <typename A, typename B>
using IsSameType = std::is_same<A, B>;
template <bool condition, typename A, typename B>
using Conditional = std::conditional<condition, A, B>;
template <typename T, typename... Choices>
constexpr bool SupportType() { return (std::is_same_v<T, Choices> || ...); }

namespace Std {
using std::conditional, std::conditional_t, std::enable_if, std::enable_if_t, std::is_same, std::is_same_v;
template <typename A, typename B>
constexpr auto min(A a, B b) { return b < a ? b : a; }
template <typename A, typename B>
constexpr auto max(A a, B b) { return a < b ? b : a; }
}  // namespace Std

constexpr uint32_t Ceil(uint32_t a, uint32_t b) { return b ? (a + b - 1) / b : 0; }
constexpr uint32_t DivCeil(uint32_t a, uint32_t b) { return Ceil(a, b); }
constexpr int32_t CeilDivision(int32_t a, int32_t b) { return b ? (a + b - 1) / b : 0; }
constexpr uint32_t AlignUp(uint32_t a, uint32_t b) { return Ceil(a, b) * b; }
inline float ToFloat(bfloat16_t x) { return x; }
inline bfloat16_t ToBfloat16(float x) { return x; }
inline int64_t ScalarCountLeadingZero(uint64_t x) { return x ? __builtin_clzll(x) : 64; }
template <int bit>
int64_t ScalarGetCountOfValue(uint64_t x) { return __builtin_popcountll(bit ? x : ~x); }
template <int bit>
int64_t ScalarGetSFFValue(uint64_t x) { return __builtin_ffsll(bit ? x : ~x) - 1; }

}  // namespace AscendC

// The device's compiler has these built in.
using AscendC::Std::max;
using AscendC::Std::min;
