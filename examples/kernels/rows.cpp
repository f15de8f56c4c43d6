// The kernels of rows.py, in Ascend C.
#include "common.h"

// Takes rows of fp16 into float32, and back.
struct Rows {
    TPipe pipe;
    TQue<TPosition::VECIN, 1> inputs;
    TQue<TPosition::VECOUT, 1> outputs;
    int columns;

    __aicore__ explicit Rows(int columns) : columns(columns) {
        pipe.InitBuffer(inputs, 2, columns * sizeof(half));
        pipe.InitBuffer(outputs, 2, columns * sizeof(half));
    }
    __aicore__ LocalTensor<float> Wide() {
        TBuf<> buffer;
        pipe.InitBuffer(buffer, columns * sizeof(float));
        return buffer.Get<float>();
    }
    __aicore__ void Load(LocalTensor<float> wide, GM_ADDR matrix, int at) {
        auto row = inputs.AllocTensor<half>();
        DataCopyPad(row, Global<half>(matrix)[at * columns], Piece<half>(columns), {});
        inputs.EnQue(row);
        row = inputs.DeQue<half>();
        Cast(wide, row, RoundMode::CAST_NONE, columns);
        inputs.FreeTensor(row);
    }
    __aicore__ void Store(GM_ADDR matrix, int at, LocalTensor<float> wide) {
        auto row = outputs.AllocTensor<half>();
        Cast(row, wide, RoundMode::CAST_RINT, columns);
        outputs.EnQue(row);
        row = outputs.DeQue<half>();
        DataCopyPad(Global<half>(matrix)[at * columns], row, Piece<half>(columns));
        outputs.FreeTensor(row);
    }
};

extern "C" __global__ __aicore__ void softmax(GM_ADDR x, GM_ADDR y, int rows, int columns) {
    Rows own(columns);
    auto row = own.Wide(), result = own.Wide(), work = own.Wide();
    for (int at = GetBlockIdx(); at < rows; at += GetBlockNum()) {
        own.Load(row, x, at);
        ReduceMax(result, row, work, columns);
        Adds(row, row, -result.GetValue(0), columns);
        Exp(row, row, columns);
        ReduceSum(result, row, work, columns);
        Muls(row, row, 1 / result.GetValue(0), columns);
        own.Store(y, at, row);
    }
}

extern "C" __global__ __aicore__ void rms_norm(GM_ADDR x, GM_ADDR gamma, GM_ADDR y, GM_ADDR rstd, int rows,
                                               int columns, float epsilon) {
    Rows own(columns);
    auto row = own.Wide(), scale = own.Wide(), squares = own.Wide();
    TQue<TPosition::VECOUT, 1> statistics;
    own.pipe.InitBuffer(statistics, 1, 32);
    own.Load(scale, gamma, 0);
    for (int at = GetBlockIdx(); at < rows; at += GetBlockNum()) {
        own.Load(row, x, at);
        Mul(squares, row, row, columns);
        ReduceSum(squares, squares, squares, columns);
        const float factor = 1 / sqrt(squares.GetValue(0) / columns + epsilon);
        Muls(row, row, factor, columns);
        Mul(row, row, scale, columns);
        own.Store(y, at, row);
        auto saved = statistics.AllocTensor<float>();
        Duplicate(saved, factor, 1);
        statistics.EnQue(saved);
        saved = statistics.DeQue<float>();
        DataCopyPad(Global<float>(rstd)[at], saved, Piece<float>(1));
        statistics.FreeTensor(saved);
    }
}

extern "C" __global__ __aicore__ void rms_norm_grad(GM_ADDR dy, GM_ADDR x, GM_ADDR rstd, GM_ADDR gamma, GM_ADDR dx,
                                                    GM_ADDR dgamma, int rows, int columns) {
    KERNEL_TASK_TYPE_DEFAULT(KERNEL_TYPE_MIX_AIV_1_0);
    Rows own(columns);
    auto slope = own.Wide(), row = own.Wide(), scale = own.Wide(), terms = own.Wide(), share = own.Wide();
    Duplicate(share, 0.0f, columns);
    if (GetBlockIdx() == 0) {
        SetFlag<HardEvent::V_MTE3>(EVENT_ID0);
        WaitFlag<HardEvent::V_MTE3>(EVENT_ID0);
        DataCopyPad(Global<float>(dgamma), share, Piece<float>(columns));
    }
    SyncAll();
    own.Load(scale, gamma, 0);
    for (int at = GetBlockIdx(); at < rows; at += GetBlockNum()) {
        const float factor = Global<float>(rstd).GetValue(at);
        own.Load(slope, dy, at);
        own.Load(row, x, at);
        Muls(row, row, factor, columns);
        MulAddDst(share, slope, row, columns);
        Mul(slope, slope, scale, columns);
        Mul(terms, slope, row, columns);
        ReduceSum(terms, terms, terms, columns);
        Axpy(slope, row, -terms.GetValue(0) / columns, columns);
        Muls(slope, slope, factor, columns);
        own.Store(dx, at, slope);
    }
    SetFlag<HardEvent::V_MTE3>(EVENT_ID0);
    WaitFlag<HardEvent::V_MTE3>(EVENT_ID0);
    SetAtomicAdd<float>();
    DataCopyPad(Global<float>(dgamma), share, Piece<float>(columns));
    SetAtomicNone();
}
