#pragma once

#include "kernel_operator.h"

using namespace AscendC;

template <typename T>
__aicore__ inline GlobalTensor<T> Global(GM_ADDR address) {
    GlobalTensor<T> tensor;
    tensor.SetGlobalBuffer((__gm__ T*)address);
    return tensor;
}

// One piece of any number of elements.
template <typename T>
__aicore__ inline DataCopyExtParams Piece(uint32_t count) {
    return {1, count * uint32_t(sizeof(T)), 0, 0, 0};
}
