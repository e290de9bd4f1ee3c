// The registers of a vector core that outlast an instruction.
#pragma once

#include <array>
#include <cstdint>
#include <optional>

namespace emu {

struct VectorState {
    void reset_mask() { mask = {~uint64_t{0}, ~uint64_t{0}}; }

    // A bit for each lane of a repeat. In counter mode, the low word is a count of elements.
    std::array<uint64_t, 2> mask{~uint64_t{0}, ~uint64_t{0}};
    bool counts = false;
    std::optional<float> dequant_scale;
    std::optional<uint64_t> pad_value;
};

}  // namespace emu
