// What a core's TPipe has handed out: bytes, event ids, and the buffers of its queues.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "ascendc/queue.h"
#include "region.h"

namespace emu {

struct TPipeState {
    // One buffer of a queue.
    struct Slot {
        enum State { kFree, kAllocated, kQueued, kDequeued } state;  // as TBufState
        Local bytes;
        Site changed_at;
        // The flag that the next DeQue waits for, and that for the next AllocTensor. -1: none.
        AscendC::HardEvent filled, emptied;
        int filled_id = -1, emptied_id = -1;
    };
    struct Ring {
        const Pool* pool;
        std::vector<Slot> slots;
        std::vector<int32_t> queued;  // oldest first
        size_t cursor = 0;
        bool is_retired = false;  // by a Reset or Destroy
    };
    // A slot's number is its ring's, from 1, times this, plus its place in the ring.
    static constexpr int kMostBuffers = 64;

    bool has_handed_out(AscendC::HardEvent event, int id) const {
        return ids_seen[static_cast<int>(event)] >> id & 1;
    }
    // For a message about a race on `tensor`. Empty unless its queue is misused.
    std::string hint_at_misuse(const Local& tensor) const;

    void* object = nullptr;
    int buffers = 0;
    std::array<int64_t, static_cast<int>(Memory::kNone) + 1> allocated{};
    std::array<uint8_t, 64> ids_taken{}, ids_seen{};  // for each event, a bit for each id
    std::vector<Ring> rings;
    std::array<std::optional<Region>, static_cast<int>(Memory::kNone)> shared;  // by Matmul objects
};

}  // namespace emu
