// A stand-in for Ascend C's header. It computes nothing, and hands each call to the emulator.
#pragma once

#include "npu_emu/wire.h"
#include "npu_emu/types.h"
#include "npu_emu/kernels.h"
#include "npu_emu/tensors.h"
#include "npu_emu/queues.h"
#include "npu_emu/sync.h"
#include "npu_emu/moves.h"
#include "npu_emu/vector.h"
#include "npu_emu/reductions.h"
#include "npu_emu/unmodelled.h"
