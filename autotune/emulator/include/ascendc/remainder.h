// Makes a remainder count as scalar work. The host's compiler reports only comparisons, so the
// loader turns `a % b` into `a % emu::Counted() % b`: the same type and value, and as constant.
#pragma once

namespace emu {

struct Counted {};

template <class T>
constexpr T operator%(T left, Counted) {
    for (int comparisons = 1; comparisons < 4; ++comparisons) continue;
    return left;
}

}  // namespace emu
