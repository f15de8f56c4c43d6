"""Vector kernels that work element by element, or only move data."""

from npu_emu.aicore import language as asc


def add(x, y, z, count, tile=4096, buffers=2):
    """z = x + y. The cores take tiles in turn, and the last tile may be short."""
    pipe, size = asc.TPipe(), x.dtype.itemsize
    xs, ys, zs = (pipe.queue(at, buffers, tile * size) for at in ("VECIN", "VECIN", "VECOUT"))
    for start in range(asc.get_block_idx() * tile, count, asc.get_block_num() * tile):
        length = min(tile, count - start)
        for queue, source in (xs, x), (ys, y):
            asc.data_copy_pad(
                loaded := queue.alloc_tensor(x.dtype), source[start], (1, length * size)
            )
            queue.enque(loaded)
        a, b, total = xs.deque(), ys.deque(), zs.alloc_tensor(x.dtype)
        asc.add(total, a, b, length)
        zs.enque(total)
        xs.free_tensor(a)
        ys.free_tensor(b)
        asc.data_copy_pad(z[start], total := zs.deque(), (1, length * size))
        zs.free_tensor(total)


def space_to_depth(x, y, images, c1, height, width, block):
    """On NC1HWC0 in fp16, with channels that fill their blocks. A pixel's C0 is 32 bytes."""
    rows = asc.TPipe().queue("VECIN to VECOUT", 2, width * 32)
    low, narrow = height // block, width // block
    for at in range(asc.get_block_idx(), images * c1 * height, asc.get_block_num()):
        image, group, row = at // (c1 * height), at // height % c1, at % height
        asc.data_copy(pixels := rows.alloc_tensor(x.dtype), x[at * width * 16], width * 16)
        rows.enque(pixels)
        pixels = rows.deque()
        for column in range(block):
            plane = ((image * block + row % block) * block + column) * c1 + group
            target = y[(plane * low + row // block) * narrow * 16]
            asc.data_copy(target, pixels[column * 16], asc.DataCopyParams(narrow, 1, block - 1))
        rows.free_tensor(pixels)


BOXES = 64


def bounding_box_decode(rois, deltas, boxes, count, xy_std, wh_std, most_growth, height, width):
    """Boxes (count, 4) in float32, with means of 0. It brings its own sync."""
    memory = asc.LocalMemAllocator()
    rows, steps, out, centre, half, shift, growth = (
        memory.alloc(4 * BOXES, "f4") for _ in range(7)
    )
    limits, order = memory.alloc(4 * BOXES, "f4"), memory.alloc(4 * BOXES, "u4")
    # Gathers put each box's (x1, y1) into one half of a tensor, and its (x2, y2) into the other.
    back, far = memory.alloc(4 * BOXES, "u4"), 2 * BOXES
    for at in range(4 * BOXES):
        halved = at % 4 // 2 * far + at // 4 * 2 + at % 2
        order.set_value(halved, 4 * at)
        back.set_value(at, 4 * halved)
        limits.set_value(at, (width - 1, height - 1)[at % 2])
    asc.set_flag("V_MTE2")
    asc.set_flag("MTE3_V")
    for start in range(asc.get_block_idx() * BOXES, count, asc.get_block_num() * BOXES):
        taken = min(BOXES, count - start)
        asc.wait_flag("V_MTE2")
        asc.data_copy_pad(rows, rois[4 * start], (1, 16 * taken))
        asc.data_copy_pad(steps, deltas[4 * start], (1, 16 * taken))
        asc.set_flag("MTE2_V")
        asc.wait_flag("MTE2_V")
        asc.gather(centre, rows, order, 0, 4 * BOXES)
        asc.gather(shift, steps, order, 0, 4 * BOXES)
        asc.set_flag("V_MTE2")
        asc.sub(half, centre[far], centre, far)
        asc.adds(half, half, 1, far)
        asc.add(centre, centre, centre[far], far)
        asc.muls(centre, centre, 0.5, far)
        asc.muls(shift, shift, xy_std, far)
        asc.mul_add_dst(centre, shift, half, far)
        asc.muls(growth, shift[far], wh_std, far)
        asc.mins(growth, growth, most_growth, far)
        asc.maxs(growth, growth, -most_growth, far)
        asc.exp(growth, growth, far)
        asc.mul(half, half, growth, far)
        asc.muls(half, half, 0.5, far)
        asc.adds(half, half, -0.5, far)
        asc.add(centre[far], centre, half, far)
        asc.sub(centre, centre, half, far)
        asc.maxs(centre, centre, 0, 4 * BOXES)
        asc.minimum(centre, centre, limits, 4 * BOXES)
        asc.wait_flag("MTE3_V")
        asc.gather(out, centre, back, 0, 4 * BOXES)
        asc.set_flag("V_MTE3")
        asc.wait_flag("V_MTE3")
        asc.data_copy_pad(boxes[4 * start], out, (1, 16 * taken))
        asc.set_flag("MTE3_V")
    asc.wait_flag("V_MTE2")
    asc.wait_flag("MTE3_V")
