// The part of Ascend C's basic API that a GEMM needs, for the host compiler and the emulator.
//
// Kernels are built at -O0, many times a second. So these headers use no STL and hold no logic:
// each call forwards to the optimised library, with the caller's file and line.
#pragma once

// First, since any header may hold a remainder.
#include "ascendc/remainder.h"
// The API.
#include "ascendc/cube.h"
#include "ascendc/kernel.h"
#include "ascendc/queue.h"
#include "ascendc/sync.h"
#include "ascendc/transfer.h"
#include "ascendc/utility.h"
#include "ascendc/vector.h"
#include "ascendc/vector_blocks.h"
#include "ascendc/vector_reduce.h"

// Kept from the library, where arm_neon.h has a bfloat16_t of its own.
using half = emu::Float16<emu::Type::kF16>;
using bfloat16_t = emu::Float16<emu::Type::kBf16>;

#if __has_include(<catlass/catlass.hpp>)
#include "ascendc/catlass_support.h"
#endif
