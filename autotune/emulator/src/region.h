// Strided sets of bytes.
#pragma once

#include <algorithm>
#include <cstdint>

namespace emu {

constexpr int64_t kBlock = 32;  // bytes in a row of a fractal, and the unit of most addresses
constexpr int64_t kFractalRows = 16;
constexpr int64_t kFractal = kFractalRows * kBlock;

constexpr int64_t ceil_div(int64_t value, int64_t step) { return (value + step - 1) / step; }
constexpr int64_t round_up(int64_t value, int64_t step) { return ceil_div(value, step) * step; }

// `count` runs of `length` bytes whose starts are `stride` apart.
struct Region {
    int64_t begin = 0;
    int64_t length = 0;
    int64_t count = 1;
    int64_t stride = 0;

    int64_t start(int64_t run) const { return begin + run * stride; }
    int64_t end() const { return start(count - 1) + length; }
    bool empty() const { return length <= 0 || count == 0; }

    // The same bytes, in one run if there are no gaps between the runs.
    Region merged() const {
        return count > 1 && stride > length ? *this : Region{begin, end() - begin};
    }
};

// The first bytes that two merged regions share; empty if none.
inline Region overlap(const Region& a, const Region& b) {
    if (a.begin >= b.end() || b.begin >= a.end()) return {};
    if (a.count > b.count) return overlap(b, a);
    if (a.count > 1 && a.stride == b.stride) {  // often they interleave
        const int64_t phase = ((b.begin - a.begin) % a.stride + a.stride) % a.stride;
        if (phase >= a.length && phase + b.length <= a.stride) return {};
    }
    for (int64_t run = 0; run < a.count; ++run) {
        const int64_t past_first = a.start(run) - (b.begin + b.length);
        const int64_t next = past_first < 0 || b.count == 1 ? 0 : past_first / b.stride + 1;
        if (next >= b.count) break;
        const int64_t begin = std::max(a.start(run), b.start(next));
        const int64_t end = std::min(a.start(run) + a.length, b.start(next) + b.length);
        if (begin < end) return {begin, end - begin};
    }
    return {};
}

}  // namespace emu
