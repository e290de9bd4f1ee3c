#include "shadow.h"

#include <cstring>

#include "numbers.h"

namespace emu {
namespace {

// Calls visit(first block, last block + 1) for each run.
template <class Visit>
void for_blocks(const Region& region, Visit visit) {
    const Region runs = region.merged();
    for (int64_t run = 0; run < runs.count; ++run) {
        const uint64_t start = runs.start(run);
        visit(start / kBlock, (start + runs.length + kBlock - 1) / kBlock);
    }
}

}  // namespace

void resize_marks(Mark* to, int64_t to_size, const Mark* from, int64_t from_size, int64_t count) {
    for (int64_t i = 0; i < count; ++i, from += from_size, to += to_size) {
        std::fill_n(to, to_size, *std::max_element(from, from + from_size));
    }
}

Shadow::Shadow(int64_t bytes, Mark initial)
    : blocks_(ceil_div(bytes, kBlock), initial), marks_(new Mark[round_up(bytes, kBlock)]) {}

// May say no for sound bytes that share a block with others; the marks then settle it.
bool Shadow::is_sound(const Region& region) const {
    uint64_t found = 0;
    for_blocks(region, [&](int64_t block, int64_t end) {
        for (; block + kFractalRows <= end; block += kFractalRows) {
            found |= get<uint64_t>(&blocks_[block], 0) | get<uint64_t>(&blocks_[block], 1);
        }
        for (; block < end; ++block) found |= blocks_[block];
    });
    return found == 0;
}

void Shadow::make_sound(const Region& region) {
    const Region runs = region.merged();
    for (int64_t run = 0; run < runs.count; ++run) {
        const int64_t begin = runs.start(run), end = begin + runs.length;
        const int64_t whole_begin = std::min(round_up(begin, kBlock), end);
        const int64_t whole_end = std::max(end / kBlock * kBlock, whole_begin);
        if (begin < whole_begin) clear_part_of_block(begin, whole_begin);
        std::memset(blocks_.data() + whole_begin / kBlock, 0, (whole_end - whole_begin) / kBlock);
        if (whole_end < end) clear_part_of_block(whole_end, end);
    }
}

Mark Shadow::worst_mark(int64_t begin, int64_t length) const {
    if (blocks_[begin / kBlock] != kMixed) return blocks_[begin / kBlock];
    return *std::max_element(&marks_[begin], &marks_[begin] + length);
}

void Shadow::fill_blocks(const Region& region, Mark mark) {
    for_blocks(region, [&](int64_t block, int64_t end) {
        std::fill(&blocks_[block], &blocks_[0] + end, mark);
    });
}

void Shadow::clear_part_of_block(int64_t begin, int64_t end) {
    if (blocks_[begin / kBlock] == 0) return;
    const Region part{begin, end - begin};
    std::memset(expand(part) + begin, 0, part.length);
    summarise(part);
}

Mark* Shadow::expand(const Region& region) {
    for_blocks(region, [&](int64_t block, int64_t end) {
        for (; block < end; ++block) {
            if (blocks_[block] != kMixed)
                std::memset(&marks_[block * kBlock], blocks_[block], kBlock);
        }
    });
    return marks_.get();
}

void Shadow::summarise(const Region& region) {
    for_blocks(region, [&](int64_t block, int64_t end) {
        for (; block < end; ++block) {
            const Mark* marks = &marks_[block * kBlock];
            const uint64_t first = marks[0] * 0x0101010101010101u;
            uint64_t differs = 0;
            for (int word = 0; word < kBlock / 8; ++word)
                differs |= get<uint64_t>(marks, word) ^ first;
            blocks_[block] = differs ? kMixed : marks[0];
        }
    });
}

}  // namespace emu
