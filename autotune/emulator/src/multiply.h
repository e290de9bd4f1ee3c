// The arithmetic of one Mmad.
#pragma once

#include "numbers.h"
#include "region.h"

namespace emu {

constexpr int64_t kL0cRow = 16 * 4;  // bytes in a row of a strip of L0C

struct Product {
    Type type;
    int64_t m, n, k;
    int64_t a_row_fractals;  // the pitch of A
    bool hf32;

    int64_t k_bytes() const { return type == Type::kI4 ? k / 2 : k * size_of(type); }
    int64_t k_fractals() const { return ceil_div(k_bytes(), kBlock); }
    int64_t strips() const { return ceil_div(n, 16); }
    int64_t padded_m() const { return round_up(m, kFractalRows); }

    // Where 32 bytes of a row of A lie in L0A. A single row is read as a plain vector.
    int64_t a_offset(int64_t row, int64_t k_fractal) const {
        if (m == 1) return k_fractal * kBlock;
        return (row / kFractalRows * a_row_fractals + k_fractal) * kFractal +
               row % kFractalRows * kBlock;
    }
    int64_t b_offset(int64_t column, int64_t k_fractal) const {
        return k_fractal * strips() * kFractal + column * kBlock;
    }
    int64_t c_offset(int64_t row, int64_t strip) const {
        return (strip * padded_m() + row) * kL0cRow;
    }
};

// c += a * b, on whole fractals of c. Data past k is ignored.
void multiply(const Product& product, uint8_t* c, const uint8_t* a, const uint8_t* b);

}  // namespace emu
