// The kernels of elementwise.py, in Ascend C.
#include "common.h"

extern "C" __global__ __aicore__ void add(GM_ADDR x, GM_ADDR y, GM_ADDR z, uint32_t count, uint32_t tile,
                                          uint8_t buffers) {
    TPipe pipe;
    TQue<TPosition::VECIN, 1> xs, ys;
    TQue<TPosition::VECOUT, 1> zs;
    pipe.InitBuffer(xs, buffers, tile * sizeof(half));
    pipe.InitBuffer(ys, buffers, tile * sizeof(half));
    pipe.InitBuffer(zs, buffers, tile * sizeof(half));
    for (uint32_t start = GetBlockIdx() * tile; start < count; start += GetBlockNum() * tile) {
        const uint32_t length = min(tile, count - start);
        auto a = xs.AllocTensor<half>();
        DataCopyPad(a, Global<half>(x)[start], Piece<half>(length), {});
        xs.EnQue(a);
        auto b = ys.AllocTensor<half>();
        DataCopyPad(b, Global<half>(y)[start], Piece<half>(length), {});
        ys.EnQue(b);
        a = xs.DeQue<half>();
        b = ys.DeQue<half>();
        auto total = zs.AllocTensor<half>();
        Add(total, a, b, length);
        zs.EnQue(total);
        xs.FreeTensor(a);
        ys.FreeTensor(b);
        total = zs.DeQue<half>();
        DataCopyPad(Global<half>(z)[start], total, Piece<half>(length));
        zs.FreeTensor(total);
    }
}

extern "C" __global__ __aicore__ void space_to_depth(GM_ADDR x, GM_ADDR y, int images, int c1, int height,
                                                     int width, int block) {
    TPipe pipe;
    TQueBind<TPosition::VECIN, TPosition::VECOUT, 1> rows;
    pipe.InitBuffer(rows, 2, width * 32);
    const int low = height / block, narrow = width / block;
    for (int at = GetBlockIdx(); at < images * c1 * height; at += GetBlockNum()) {
        const int image = at / (c1 * height), group = at / height % c1, row = at % height;
        auto pixels = rows.AllocTensor<half>();
        DataCopy(pixels, Global<half>(x)[at * width * 16], width * 16);
        rows.EnQue(pixels);
        pixels = rows.DeQue<half>();
        for (int column = 0; column < block; column++) {
            const int plane = ((image * block + row % block) * block + column) * c1 + group;
            const auto target = Global<half>(y)[(plane * low + row / block) * narrow * 16];
            DataCopy(target, pixels[column * 16], DataCopyParams(narrow, 1, block - 1, 0));
        }
        rows.FreeTensor(pixels);
    }
}

constexpr int BOXES = 64, ALL = 4 * BOXES, FAR = 2 * BOXES;

extern "C" __global__ __aicore__ void bounding_box_decode(GM_ADDR rois, GM_ADDR deltas, GM_ADDR boxes, int count,
                                                          float xy_std, float wh_std, float most_growth,
                                                          int height, int width) {
    LocalMemAllocator<Hardware::UB> memory;
    auto rows = memory.Alloc<float>(ALL), steps = memory.Alloc<float>(ALL), out = memory.Alloc<float>(ALL);
    auto centre = memory.Alloc<float>(ALL), reach = memory.Alloc<float>(ALL), shift = memory.Alloc<float>(ALL);
    auto growth = memory.Alloc<float>(ALL), limits = memory.Alloc<float>(ALL);
    auto order = memory.Alloc<uint32_t>(ALL), back = memory.Alloc<uint32_t>(ALL);
    for (int at = 0; at < ALL; at++) {
        const int halved = at % 4 / 2 * FAR + at / 4 * 2 + at % 2;
        order.SetValue(halved, 4 * at);
        back.SetValue(at, 4 * halved);
        limits.SetValue(at, (at % 2 ? height : width) - 1);
    }
    SetFlag<HardEvent::V_MTE2>(EVENT_ID0);
    SetFlag<HardEvent::MTE3_V>(EVENT_ID0);
    for (int start = GetBlockIdx() * BOXES; start < count; start += GetBlockNum() * BOXES) {
        const auto taken = Piece<float>(4 * min(BOXES, count - start));
        WaitFlag<HardEvent::V_MTE2>(EVENT_ID0);
        DataCopyPad(rows, Global<float>(rois)[4 * start], taken, {});
        DataCopyPad(steps, Global<float>(deltas)[4 * start], taken, {});
        SetFlag<HardEvent::MTE2_V>(EVENT_ID0);
        WaitFlag<HardEvent::MTE2_V>(EVENT_ID0);
        Gather(centre, rows, order, 0, ALL);
        Gather(shift, steps, order, 0, ALL);
        SetFlag<HardEvent::V_MTE2>(EVENT_ID0);
        Sub(reach, centre[FAR], centre, FAR);
        Adds(reach, reach, 1.0f, FAR);
        Add(centre, centre, centre[FAR], FAR);
        Muls(centre, centre, 0.5f, FAR);
        Muls(shift, shift, xy_std, FAR);
        MulAddDst(centre, shift, reach, FAR);
        Muls(growth, shift[FAR], wh_std, FAR);
        Mins(growth, growth, most_growth, FAR);
        Maxs(growth, growth, -most_growth, FAR);
        Exp(growth, growth, FAR);
        Mul(reach, reach, growth, FAR);
        Muls(reach, reach, 0.5f, FAR);
        Adds(reach, reach, -0.5f, FAR);
        Add(centre[FAR], centre, reach, FAR);
        Sub(centre, centre, reach, FAR);
        Maxs(centre, centre, 0.0f, ALL);
        Min(centre, centre, limits, ALL);
        WaitFlag<HardEvent::MTE3_V>(EVENT_ID0);
        Gather(out, centre, back, 0, ALL);
        SetFlag<HardEvent::V_MTE3>(EVENT_ID0);
        WaitFlag<HardEvent::V_MTE3>(EVENT_ID0);
        DataCopyPad(Global<float>(boxes)[4 * start], out, taken);
        SetFlag<HardEvent::MTE3_V>(EVENT_ID0);
    }
    WaitFlag<HardEvent::V_MTE2>(EVENT_ID0);
    WaitFlag<HardEvent::MTE3_V>(EVENT_ID0);
}
