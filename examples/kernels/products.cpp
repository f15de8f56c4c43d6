// The kernels of products.py, in Ascend C.
#include "common.h"

struct Sizes {
    uint16_t m, n, k, baseM, baseN, baseK;
};

template <typename L1, typename L0>
__aicore__ void Load(L1& l1, L0& l0, GlobalTensor<half> source, uint16_t rows, uint16_t columns, uint16_t pitch,
                     bool transposes) {
    auto tile = l1.template AllocTensor<half>();
    DataCopy(tile, source, Nd2NzParams(1, rows, columns, 0, pitch, rows, 1, 0));
    l1.EnQue(tile);
    tile = l1.template DeQue<half>();
    auto fractals = l0.template AllocTensor<half>();
    const LoadData2DParams moves{0, uint8_t(columns / 16), uint16_t(rows / 16), 0, 0, transposes, 0};
    for (int at = 0; at < rows; at += 16) LoadData(fractals[at * columns], tile[at * 16], moves);
    l0.EnQue(fractals);
    l1.FreeTensor(tile);
}

template <typename T, bool handsOver>
__aicore__ void Multiply(GM_ADDR a, GM_ADDR b, GM_ADDR c, Sizes s, uint8_t buffers) {
    TPipe pipe;
    TQue<TPosition::A1, 1> a1;
    TQue<TPosition::A2, 1> a2;
    TQue<TPosition::B1, 1> b1;
    TQue<TPosition::B2, 1> b2;
    TQue<TPosition::CO1, 1> sums;
    pipe.InitBuffer(a1, buffers, 2 * s.baseM * s.baseK);
    pipe.InitBuffer(a2, buffers, 2 * s.baseM * s.baseK);
    pipe.InitBuffer(b1, buffers, 2 * s.baseK * s.baseN);
    pipe.InitBuffer(b2, buffers, 2 * s.baseK * s.baseN);
    pipe.InitBuffer(sums, 1, 4 * s.baseM * s.baseN);
    const int across = s.n / s.baseN;
    for (int tile = GetBlockIdx(); tile < s.m / s.baseM * across; tile += GetBlockNum()) {
        const int row = tile / across * s.baseM, column = tile % across * s.baseN;
        auto total = sums.AllocTensor<float>();
        for (int start = 0; start < s.k; start += s.baseK) {
            Load(a1, a2, Global<half>(a)[row * s.k + start], s.baseM, s.baseK, s.k, false);
            Load(b1, b2, Global<half>(b)[start * s.n + column], s.baseK, s.baseN, s.n, true);
            auto x = a2.DeQue<half>();
            auto w = b2.DeQue<half>();
            Mmad(total, x, w, {s.baseM, s.baseN, s.baseK, 0, false, start == 0});
            PipeBarrier<PIPE_M>();
            a2.FreeTensor(x);
            b2.FreeTensor(w);
        }
        sums.EnQue(total);
        total = sums.DeQue<float>();
        FixpipeParamsV220 store{s.baseN, s.baseM, s.baseM, s.n, false};
        store.quantPre = sizeof(T) == 2 ? QuantMode_t::F322F16 : QuantMode_t::NoQuant;
        Fixpipe(Global<T>(c)[row * s.n + column], total, store);
        sums.FreeTensor(total);
        if (handsOver) {
            CrossCoreSetFlag<2, PIPE_FIX>(0);
            CrossCoreWaitFlag(1);
        }
    }
}

__global__ __cube__ void matmul(GM_ADDR a, GM_ADDR b, GM_ADDR c, uint16_t m, uint16_t n, uint16_t k, uint16_t baseM,
                                uint16_t baseN, uint16_t baseK, uint8_t buffers) {
    Multiply<half, false>(a, b, c, {m, n, k, baseM, baseN, baseK}, buffers);
}

__global__ __mix__(1, 2) void matmul_bias(GM_ADDR a, GM_ADDR b, GM_ADDR bias, GM_ADDR c, GM_ADDR workspace, uint16_t m,
                                          uint16_t n, uint16_t k, uint16_t baseM, uint16_t baseN, uint16_t baseK) {
    if ASCEND_IS_AIC {
        Multiply<float, true>(a, b, workspace, {m, n, k, baseM, baseN, baseK}, 2);
        return;
    }
    const uint16_t rows = baseM / 2, across = n / baseN;
    TPipe pipe;
    TQue<TPosition::VECIN, 1> biases, inputs;
    TQue<TPosition::VECOUT, 1> outputs;
    TBuf<> widened;
    pipe.InitBuffer(biases, 1, 2 * baseN);
    pipe.InitBuffer(inputs, 1, 4 * rows * baseN);
    pipe.InitBuffer(outputs, 1, 2 * rows * baseN);
    pipe.InitBuffer(widened, 4 * baseN);
    auto wide = widened.Get<float>();
    for (int at = GetBlockIdx() / 2; at < m / baseM * across; at += GetBlockNum()) {
        const int column = at % across * baseN, corner = (at / across * baseM + GetSubBlockIdx() * rows) * n + column;
        auto part = biases.AllocTensor<half>();
        DataCopy(part, Global<half>(bias)[column], baseN);
        biases.EnQue(part);
        part = biases.DeQue<half>();
        Cast(wide, part, RoundMode::CAST_NONE, baseN);
        biases.FreeTensor(part);
        CrossCoreWaitFlag(0);
        auto tile = inputs.AllocTensor<float>();
        DataCopyPad(tile, Global<float>(workspace)[corner], {rows, 4u * baseN, 4u * (n - baseN), 0, 0}, {});
        inputs.EnQue(tile);
        CrossCoreSetFlag<2, PIPE_MTE2>(1);
        tile = inputs.DeQue<float>();
        auto result = outputs.AllocTensor<half>();
        for (int row = 0; row < rows; row++) Add(tile[row * baseN], tile[row * baseN], wide, baseN);
        Cast(result, tile, RoundMode::CAST_RINT, rows * baseN);
        inputs.FreeTensor(tile);
        outputs.EnQue(result);
        result = outputs.DeQue<half>();
        DataCopyPad(Global<half>(c)[corner], result, {rows, 2u * baseN, 0, 2u * (n - baseN), 0});
        outputs.FreeTensor(result);
    }
}
