// TPipe and its queues. They use the flags and ids that the vendor's do, since a kernel's own flags
// can collide with those.
#include "error.h"
#include "machine.h"

namespace emu {
namespace {

using AscendC::HardEvent;
using Ring = TPipeState::Ring;
using Slot = TPipeState::Slot;

constexpr int kFlagsOfTPipe = 3;
constexpr int kMostBuffers = TPipeState::kMostBuffers;

TPipeState& open_tpipe(const char* call, const Site& at) {
    TPipeState& tpipe = this_core().tpipe;
    if (!tpipe.object) fail(at, "%s is called before a TPipe exists", call);
    return tpipe;
}

// From the pipe that fills a queue's buffers to the one that empties them.
HardEvent filling_event(const Queue& queue, const Site& at) {
    using M = Memory;
    const M from = MemoryAt(queue.from), to = MemoryAt(queue.to), gm = M::kNone;
    const bool to_cube = to == M::kL0A || to == M::kL0B || to == M::kBiasTable;
    if (from == gm && to == M::kUb) return HardEvent::MTE2_V;
    if (from == gm && to == M::kL1) return HardEvent::MTE2_MTE1;
    if (from == gm && to_cube) return HardEvent::MTE2_M;
    if (from == M::kUb && to == gm) return HardEvent::V_MTE3;
    if (from == M::kUb && to == M::kUb) return HardEvent::MTE2_MTE3;
    if (from == M::kUb && to == M::kL1) return HardEvent::MTE3_MTE1;
    if (from == M::kL1 && to_cube) return HardEvent::MTE1_M;
    if (from == M::kL1 && to == M::kScaleBuffer) return HardEvent::MTE1_FIX;
    if (from == M::kL0C && to == gm) return HardEvent::M_FIX;
    fail(at, "this chip has no queue between these positions%s",
         from == to ? "; CO2 is global memory here" : "");
}

HardEvent reversed(HardEvent event) { return HardEvent(target_of(event) * 8 + source_of(event)); }

// A queue's flags are dropped on the kind of core that lacks them.
void raise_flag(HardEvent event, int id, const Site& at) {
    if (this_core().has_flags(event)) set_flag(event, id, at);
}

void await_flag(HardEvent event, int id, const Site& at) {
    if (this_core().has_flags(event)) wait_flag(event, id, at);
}

// In a queue of depth 0 a buffer keeps its ids.
void hand_over(const Queue& queue, HardEvent event, int& id, const Site& at) {
    if (queue.depth > 0) id = free_event_id(event, true, at);
    raise_flag(event, id, at);
}

void take_over(const Queue& queue, HardEvent event, int& id, const Site& at) {
    if (id < 0) return;
    await_flag(event, id, at);
    if (queue.depth == 0) return;
    release_event_id(event, id, at);
    id = -1;
}

Ring& ring_of(const Queue& queue, const char* call, const Site& at) {
    std::vector<Ring>& rings = this_core().tpipe.rings;
    if (queue.number < 1 || size_t(queue.number) > rings.size())
        fail(at, "%s: InitBuffer was not called for this queue", call);
    if (rings[queue.number - 1].is_retired)
        fail(at, "%s: InitBuffer was not called for this queue since Reset or Destroy", call);
    return rings[queue.number - 1];
}

Slot& slot_of(const Queue& queue, int32_t number, const char* call, const Site& at) {
    Ring& ring = ring_of(queue, call, at);
    if (number / kMostBuffers != queue.number || size_t(number % kMostBuffers) >= ring.slots.size())
        fail(at, "%s: the tensor does not come from this queue", call);
    return ring.slots[number % kMostBuffers];
}

std::string last_call_on(const Slot& slot) {
    static const char* const calls[] = {"FreeTensor", "AllocTensor", "EnQue", "DeQue"};
    return format("the %s at %s", calls[slot.state], describe(slot.changed_at).c_str());
}

Local change(Slot& slot, Slot::State state, const Site& at) {
    slot.state = state;
    slot.changed_at = at;
    return slot.bytes;
}

// Waits for the flags of free buffers. Like the vendor's, it does not release their ids.
void retire_rings(const Pool* pool, const Site& at) {
    for (Ring& ring : this_core().tpipe.rings) {
        if (ring.pool != pool || ring.is_retired) continue;
        ring.is_retired = true;
        for (const Slot& slot : ring.slots) {
            if (slot.state == Slot::kFree && slot.emptied_id >= 0)
                await_flag(slot.emptied, slot.emptied_id, at);
            if (slot.state != Slot::kQueued) continue;
            hazard(slot.changed_at, "EnQue: no DeQue follows, so its flag is left set");
            await_flag(slot.filled, slot.filled_id, at);
        }
    }
}

void forget_allocations(Core& core) {
    core.tpipe.buffers = 0;
    core.tpipe.allocated = {};
    core.tpipe.shared = {};
    core.tpipe.ids_taken = {};
    core.atomic = Atomic::kNone;
    core.vector_state = {};
}

}  // namespace

std::string TPipeState::hint_at_misuse(const Local& tensor) const {
    const size_t ring = tensor.slot / kMostBuffers - 1, place = tensor.slot % kMostBuffers;
    if (ring >= rings.size() || place >= rings[ring].slots.size()) return "";
    const Slot& slot = rings[ring].slots[place];
    if (slot.state == Slot::kDequeued) return "";
    const char* step = slot.state == Slot::kFree     ? "AllocTensor"
                       : slot.state == Slot::kQueued ? "DeQue"
                                                     : "EnQue and DeQue";
    return format(". The tensor has had no %s since %s", step, last_call_on(slot).c_str());
}

// The vendor's TPipe holds these flags for as long as it lives, which traps kernels that use them.
void open_pipe(void* pipe, const Site& at) {
    Core& core = this_core();
    core.tpipe.object = pipe;
    forget_allocations(core);
    for (int i = 0; i < kFlagsOfTPipe && !core.is_vector(); ++i)
        set_flag(HardEvent::M_MTE1, free_event_id(HardEvent::M_MTE1, true, at), at);
}

void reset_pipe(const Site& at) {
    retire_rings(nullptr, at);
    forget_allocations(this_core());
}

void close_pipe(const Site& at) {
    retire_rings(nullptr, at);
    for (int id = 0; id < kFlagsOfTPipe && !on_vector_core(); ++id)
        wait_flag(HardEvent::M_MTE1, id, at);
    barrier(PIPE_ALL, at);
}

void* current_pipe(const Site& at) { return open_tpipe("GetTPipePtr", at).object; }

void allocate(Local& tensor, int64_t bytes, const Site& at) {
    TPipeState& tpipe = this_core().tpipe;
    const MemorySpec& spec = spec_of(tensor.memory);
    int64_t& allocated = tpipe.allocated[static_cast<int>(tensor.memory)];
    tensor.offset = allocated;
    tensor.end = allocated += round_up(bytes, kBlock);
    if (bytes == 0 || tensor.end > spec.bytes) {
        fail(at, "InitBuffer asks for bytes [%ld, %ld) of %s, which has %ld", tensor.offset,
             tensor.end, spec.name, spec.bytes);
    }
    if (++tpipe.buffers > kMostBuffers)
        fail(at, "InitBuffer: a TPipe has room for %d buffers in all", kMostBuffers);
}

void allocate(Pool& pool, Local& tensor, int64_t bytes, const Site& at) {
    if (tensor.memory != pool.range.memory) {
        fail(at, "a pool in %s has no room in %s", spec_of(pool.range.memory).name,
             spec_of(tensor.memory).name);
    }
    tensor.offset = pool.range.offset + pool.used;
    pool.used += round_up(bytes, kBlock);
    tensor.end = pool.range.offset + pool.used;
    if (bytes == 0 || tensor.end > pool.range.end) {
        fail(at, "this asks for bytes [%ld, %ld) of a pool that has %ld",
             tensor.offset - pool.range.offset, pool.used, pool.range.end - pool.range.offset);
    }
}

void reset_pool(Pool& pool, const Site& at) {
    retire_rings(&pool, at);
    pool.used = 0;
}

void begin_sharing(Memory memory, int64_t bytes, bool takes_upper_half) {
    int64_t& allocated = this_core().tpipe.allocated[static_cast<int>(memory)];
    std::optional<Region>& shared = this_core().tpipe.shared[static_cast<int>(memory)];
    shared = shared ? Region{shared->begin, allocated - shared->begin} : Region{allocated, bytes};
    allocated = shared->begin + (takes_upper_half ? bytes / 2 : 0);
    for (const Memory whole : {Memory::kL0A, Memory::kL0B, Memory::kBiasTable})
        this_core().tpipe.allocated[static_cast<int>(whole)] = 0;
}

void end_sharing(Memory memory) {
    TPipeState& tpipe = this_core().tpipe;
    if (const std::optional<Region>& shared = tpipe.shared[static_cast<int>(memory)])
        tpipe.allocated[static_cast<int>(memory)] = shared->end();
}

int8_t free_event_id(HardEvent event, bool takes, const Site& at) {
    TPipeState& tpipe = this_core().tpipe;
    uint8_t& taken = tpipe.ids_taken[static_cast<int>(event)];
    const int id = __builtin_ctz(~unsigned{taken});
    if (id == Pipes::kIds) {
        fail(at, "all %d ids of %s_%s are taken, by queues' buffers or by AllocEventID", id,
             name_of(source_of(event)), name_of(target_of(event)));
    }
    taken |= takes << id;
    tpipe.ids_seen[static_cast<int>(event)] |= 1 << id;
    return id;
}

void release_event_id(HardEvent event, int32_t id, const Site& at) {
    if (id < 0 || id >= Pipes::kIds) fail(at, "ReleaseEventID: id %d is out of range", id);
    this_core().tpipe.ids_taken[static_cast<int>(event)] &= ~(1 << id);
}

void init_queue(Queue& queue, Pool* pool, int64_t buffers, int64_t bytes, const Site& at) {
    TPipeState& tpipe = open_tpipe("InitBuffer", at);
    if (buffers < 1 || buffers > kMostBuffers)
        fail(at, "InitBuffer: a queue takes 1 to %d buffers, not %ld", kMostBuffers, buffers);
    const HardEvent filled = filling_event(queue, at);
    const Memory memory = MemoryAt(MemoryAt(queue.to) == Memory::kNone ? queue.from : queue.to);
    tpipe.rings.push_back({pool, {}, {}});
    queue.number = tpipe.rings.size();
    for (int32_t i = 0; i < buffers; ++i) {
        const Local unplaced{memory, Type::kU8, 0, 0, queue.number * kMostBuffers + i};
        Slot slot{Slot::kFree, unplaced, at, filled, reversed(filled)};
        pool ? allocate(*pool, slot.bytes, bytes, at) : allocate(slot.bytes, bytes, at);
        if (queue.depth == 0) {
            slot.filled_id = free_event_id(slot.filled, true, at);
            slot.emptied_id = free_event_id(slot.emptied, true, at);
            raise_flag(slot.emptied, slot.emptied_id, at);
        }
        tpipe.rings.back().slots.push_back(slot);
    }
}

Local alloc_tensor(const Queue& queue, const Site& at) {
    Ring& ring = ring_of(queue, "AllocTensor", at);
    std::string holders;
    for (size_t tried = 0; tried < ring.slots.size(); ++tried) {
        Slot& slot = ring.slots[ring.cursor++ % ring.slots.size()];
        if (slot.state == Slot::kFree) {
            take_over(queue, slot.emptied, slot.emptied_id, at);
            return change(slot, Slot::kAllocated, at);
        }
        holders += (tried ? ", or " : "") + last_call_on(slot);
    }
    fail(at, "AllocTensor can never end: the queue has no free buffer; no FreeTensor follows %s",
         holders.c_str());
}

void enqueue(const Queue& route, int32_t number, const Site& at) {
    Slot& slot = slot_of(route, number, "EnQue", at);
    if (slot.state == Slot::kFree || slot.state == Slot::kQueued)
        fail(at, "EnQue: the tensor was given up by %s", last_call_on(slot).c_str());
    std::vector<int32_t>& queued = ring_of(route, "EnQue", at).queued;
    if (route.depth > 0 && queued.size() == size_t(route.depth)) {
        fail(at, "EnQue: the queue is full at its depth of %d; no DeQue follows %s", route.depth,
             last_call_on(slot_of(route, queued.front(), "EnQue", at)).c_str());
    }
    if (route.depth > 0) queued.push_back(number);
    slot.filled = filling_event(route, at);
    hand_over(route, slot.filled, slot.filled_id, at);
    change(slot, Slot::kQueued, at);
}

Local dequeue(const Queue& route, int32_t number, const Site& at) {
    if (route.depth > 0) {
        std::vector<int32_t>& queued = ring_of(route, "DeQue", at).queued;
        if (queued.empty()) fail(at, "DeQue: the queue is empty; an EnQue is missing");
        number = queued.front();
        queued.erase(queued.begin());
    }
    Slot& slot = slot_of(route, number, "DeQue", at);
    if (slot.state != Slot::kQueued)
        fail(at, "DeQue: no EnQue follows %s", last_call_on(slot).c_str());
    if (slot.filled != filling_event(route, at))
        fail(at, "DeQue: its positions differ from those of %s", last_call_on(slot).c_str());
    take_over(route, slot.filled, slot.filled_id, at);
    return change(slot, Slot::kDequeued, at);
}

void free_tensor(const Queue& queue, int32_t number, const Site& at) {
    Slot& slot = slot_of(queue, number, "FreeTensor", at);
    if (slot.state == Slot::kFree || slot.state == Slot::kQueued)
        fail(at, "FreeTensor: the tensor was given up by %s", last_call_on(slot).c_str());
    hand_over(queue, slot.emptied, slot.emptied_id, at);
    change(slot, Slot::kFree, at);
}

void free_events(const Queue& queue, const Site& at) {
    if (queue.number == 0) return;
    for (Slot& slot : ring_of(queue, "FreeAllEvent", at).slots)
        take_over(queue, slot.emptied, slot.emptied_id, at);
}

Local buffer_of_slot(const Queue& queue, int32_t number, const Site& at) {
    return slot_of(queue, number, "GetBufferAddr", at).bytes;
}

AscendC::TBufState state_of_slot(const Queue& queue, int32_t number, const Site& at) {
    return AscendC::TBufState(number ? slot_of(queue, number, "GetState", at).state : Slot::kFree);
}

QueueCounts count_buffers(const Queue& queue, const Site& at) {
    QueueCounts counts{0, 0};
    if (queue.number == 0) return counts;
    for (const Slot& slot : ring_of(queue, "counting buffers", at).slots) {
        counts.queued += slot.state == Slot::kQueued;
        counts.free += slot.state == Slot::kFree;
    }
    return counts;
}

}  // namespace emu
