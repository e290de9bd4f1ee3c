#include "ascendc/vector_reduce.h"

#include "vector_lanes.h"

namespace emu {
namespace {

using AscendC::ReduceOrder;
using AscendC::ReduceType;

constexpr int64_t kReductionCycles = 7;  // for each repeat

// What is known of some lanes.
struct Partial {
    bool is_active = false;
    double value = 0;
    int64_t index = 0;
    Mark mark = 0;
};

// Sums are rounded at every step. Of equal extremes, the first wins.
Partial merge(const Reduction& call, const Partial& a, const Partial& b) {
    if (!a.is_active || !b.is_active) return a.is_active ? a : b;
    const bool is_beyond = call.type == ReduceType::MAX ? b.value > a.value : b.value < a.value;
    Partial merged = is_beyond || b.value != b.value ? b : a;
    merged.mark = std::max(a.mark, b.mark);
    if (call.type != ReduceType::SUM) return merged;
    float rounded;
    put_number(call.dst.type, &rounded, 0, a.value + b.value);
    merged.value = number_at(call.dst.type, &rounded, 0);
    return merged;
}

// Neighbours first, as the hardware's tree does.
Partial fold(const Reduction& call, const Partial* lanes, int64_t count) {
    if (count == 1) return *lanes;
    const int64_t half = int64_t{1} << (63 - __builtin_clzll(count - 1));
    return merge(call, fold(call, lanes, half), fold(call, lanes + half, count - half));
}

class Reducer {
  public:
    Reducer(const Reduction& call, const Lanes& lanes, int64_t most_repeats, const Site& at)
        : instruction(call.name, CoreKind::kVector, PIPE_V, at),
          size(size_of(call.src.type)),
          width(kRepeatBytes / size),
          call_(call),
          lanes_(lanes) {
        instruction.check_place("the source", call.src, Memory::kUb, kBlock);
        instruction.check_type(call.src.type, {Type::kF16, Type::kF32});
        passes = passes_of(instruction, lanes, width, Counted::kRepeats,
                           {UINT16_MAX, UINT16_MAX, most_repeats});
    }

    // Reads the source, and returns a result for every `group` lanes of each repeat.
    std::vector<Partial> read(int64_t group) {
        std::vector<Partial> results;
        for (const Pass& pass : passes) {
            Walk source(call_.src, Side::kLeft, pass, lanes_, width);
            source.claim(instruction, false);
            const Mark* ub = instruction.checks && !source.is_sound() ? source.marks() : nullptr;
            for (int64_t repeat = 0; repeat < pass.repeats; ++repeat) {
                Partial lanes[kRepeatBytes / 2];
                const uint8_t* values =
                    instruction.computes ? source.gather(source.values(), repeat) : nullptr;
                pass.for_lanes([&](int64_t lane, int64_t i) {
                    lanes[lane] = {true, values ? number_at(call_.src.type, values, i) : 0, lane};
                });
                if (const Mark* marks = ub ? source.gather(ub, repeat) : nullptr) {
                    pass.for_lanes([&](int64_t lane, int64_t i) {
                        lanes[lane].mark = worst_of(marks, i, size);
                    });
                }
                for (int64_t lane = 0; lane < width; lane += group)
                    results.push_back(fold(call_, lanes + lane, group));
            }
        }
        return results;
    }

    int64_t bytes_of(ReduceOrder order) const {
        if (order == ReduceOrder::ORDER_ONLY_INDEX) return 4;
        return order == ReduceOrder::ORDER_ONLY_VALUE ? size : 2 * size;
    }

    // At `offset` in UB, which `claimed` covers.
    void store(const Operand& claimed, int64_t offset, const Partial& result,
               ReduceOrder order) const {
        const Region bytes{offset, bytes_of(order)};
        if (instruction.checks) {
            std::fill_n(claimed.shadow->expand(bytes) + offset, bytes.length, result.mark);
            claimed.shadow->summarise(bytes);
        }
        if (!instruction.computes) return;
        uint8_t* to = claimed.memory + offset;
        if (order == ReduceOrder::ORDER_ONLY_INDEX) return put<uint32_t>(to, 0, result.index);
        const bool index_first = order == ReduceOrder::ORDER_INDEX_VALUE;
        put_number(call_.dst.type, to, index_first, result.value);
        if (bytes.length > size) std::memcpy(to + !index_first * size, &result.index, size);
    }

    Instruction instruction;
    const int64_t size, width;
    std::vector<Pass> passes;

  private:
    const Reduction& call_;
    const Lanes& lanes_;
};

// Leaves `groups` results for each repeat. A group with no active lane leaves nothing.
void reduce_groups(const Reduction& call, int64_t groups, const Lanes& lanes, const Site& at) {
    Reducer reducer(call, lanes, UINT8_MAX, at);
    const ReduceOrder order =
        call.type == ReduceType::SUM ? ReduceOrder::ORDER_ONLY_VALUE : call.order;
    const int64_t bytes = reducer.bytes_of(order);
    const int64_t stride = lanes.strides->dstRepStride * groups * bytes;
    reducer.instruction.check_place("the target", call.dst, Memory::kUb, groups * bytes);
    const std::vector<Partial> results = reducer.read(reducer.width / groups);
    for (const Pass& pass : reducer.passes) {
        for (int64_t group = 0; group < groups; ++group) {
            const Partial* result = &results[pass.first_repeat * groups + group];
            if (!result->is_active) continue;
            const Region places{pass.first_repeat * stride + group * bytes, bytes, pass.repeats,
                                stride};
            const Operand to = reducer.instruction.write(call.dst, places.merged());
            for (int64_t repeat = 0; repeat < pass.repeats; ++repeat)
                reducer.store(to, to.region.begin + repeat * stride, result[repeat * groups],
                              order);
        }
    }
    const bool is_quick = groups > 1 && call.src.type == Type::kF32;
    charge(reducer.instruction, reducer.passes, reducer.width, is_quick ? 1 : kReductionCycles);
}

}  // namespace

void reduce_blocks(const Reduction& call, const Lanes& lanes, const Site& at) {
    reduce_groups(call, kRepeatBytes / kBlock, lanes, at);
}

void reduce_repeats(const Reduction& call, const Lanes& lanes, const Site& at) {
    reduce_groups(call, 1, lanes, at);
}

// The vendor builds these from the instruction above, and ends most of them on the scalar unit.
void reduce_all(const Reduction& call, const Local& work, bool with_index, const Lanes& lanes,
                const Site& at) {
    Reducer reducer(call, lanes, INT32_MAX, at);
    Instruction& instruction = reducer.instruction;
    const bool is_sum = call.type == ReduceType::SUM, is_running_sum = is_sum && !lanes.strides;
    const ReduceOrder order =
        with_index && !is_sum ? ReduceOrder::ORDER_VALUE_INDEX : ReduceOrder::ORDER_ONLY_VALUE;
    instruction.check_place("the target", call.dst, Memory::kUb, reducer.bytes_of(order));
    instruction.check_place("sharedTmpBuffer", work, Memory::kUb, kBlock);
    std::vector<Partial> repeats = reducer.read(reducer.width);
    const int64_t count = repeats.size();
    if (count == 0) return;

    const int64_t step = (lanes.strides ? lanes.strides->src0RepStride : 8) * kBlock / reducer.size;
    Partial result;
    for (int64_t i = 0; i < count; ++i) {
        repeats[i].index += i * step;
        result = merge(call, result, repeats[i]);
    }
    if (is_sum && !is_running_sum) result = fold(call, repeats.data(), count);

    const int64_t bytes = reducer.bytes_of(order);
    if (!is_running_sum) {
        // The target may lie in the buffer, which is left holding nothing of use.
        const int64_t used = round_up(count * (is_sum ? 1 : 2) * reducer.size, kBlock);
        const int64_t target = call.dst.offset - work.offset;
        const bool holds_target = target >= 0 && target < used;
        for (const Region& part :
             {Region{0, holds_target ? target : used},
              Region{target + bytes, holds_target ? used - target - bytes : 0}}) {
            if (!part.empty()) instruction.write(work, part);
        }
        if (instruction.checks) {
            instruction.core.memory(Memory::kUb)
                .shadow.fill_blocks({work.offset, used}, mark_of(Memory::kUb));
        }
    }
    const Operand to = instruction.write(call.dst, {0, bytes});
    reducer.store(to, to.region.begin, result, order);
    charge(instruction, reducer.passes, reducer.width, kReductionCycles);
    if (is_running_sum || count > 1) instruction.stall_scalar_unit(PIPE_V);
}

}  // namespace emu
