// A small transposition that compilers vectorise on any host.
#pragma once

#include <cstring>

namespace emu {

// Turns kRows x kColumns elements into kColumns x kRows. Interleaving the two halves of an array
// rotates the bits of each index by one, so log2(kRows) such passes swap row and column.
template <class T, int kRows, int kColumns>
inline void transpose(void* to, const void* from) {
    constexpr int kCount = kRows * kColumns;
    alignas(64) T buffers[2][kCount];
    std::memcpy(buffers[0], from, sizeof buffers[0]);
    int current = 0;
#pragma GCC unroll 8
    for (int rows = 1; rows < kRows; rows *= 2, current ^= 1) {
        for (int i = 0; i < kCount / 2; ++i) {
            buffers[current ^ 1][2 * i] = buffers[current][i];
            buffers[current ^ 1][2 * i + 1] = buffers[current][i + kCount / 2];
        }
    }
    std::memcpy(to, buffers[current], sizeof buffers[0]);
}

}  // namespace emu
