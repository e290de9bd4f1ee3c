// Which bytes of a memory hold data that was never written, or was computed from such data.
#pragma once

#include <memory>
#include <vector>

#include "region.h"

namespace emu {

// A mark is 0 for a sound byte. Otherwise it tells in which memory the unwritten data lay.
using Mark = uint8_t;

// The marks of `count` elements after a conversion to another size. One bad byte spoils an element.
void resize_marks(Mark* to, int64_t to_size, const Mark* from, int64_t from_size, int64_t count);

// Nearly all data is sound, so the truth is one summary per 32-byte block. A mark per byte exists
// only for mixed blocks, and for those that an instruction has asked to expand.
class Shadow {
  public:
    Shadow() = default;
    Shadow(int64_t bytes, Mark initial);

    bool is_sound(const Region& region) const;
    void make_sound(const Region& region);
    // These two take bytes that start at a block's edge: part of one block, and whole blocks.
    Mark worst_mark(int64_t begin, int64_t length) const;
    void fill_blocks(const Region& region, Mark mark);

    // The marks, laid out as the data is, so that code which moves data can move them too. They are
    // valid within `region`. After changing any, summarise it.
    Mark* expand(const Region& region);
    void summarise(const Region& region);

  private:
    static constexpr Mark kMixed = 0xff;

    void clear_part_of_block(int64_t begin, int64_t end);

    std::vector<Mark> blocks_;
    std::unique_ptr<Mark[]> marks_;
};

}  // namespace emu
