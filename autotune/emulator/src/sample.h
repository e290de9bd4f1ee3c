// Which 32-byte blocks of a memory hold data that came from the sampled part of the inputs. An
// instruction that reads none does no arithmetic and moves no data; all of its checks still run.
#pragma once

#include <vector>

#include "region.h"

namespace emu {

class SampledBlocks {
  public:
    explicit SampledBlocks(int64_t bytes = 0) : words_(ceil_div(bytes, 64 * kBlock) + 1) {}

    bool any(const Region& runs) const {
        if (!any_between(runs.begin, runs.end())) return false;
        for (int64_t run = 0; run < runs.count; ++run) {
            if (any_between(runs.start(run), runs.start(run) + runs.length)) return true;
        }
        return false;
    }

    // A block that is only partly written stays sampled, unless the write starts it.
    void assign(const Region& runs, bool is_sampled) {
        if (!is_sampled && !any_between(runs.begin, runs.end())) return;
        for (int64_t run = 0; run < runs.count; ++run) {
            const int64_t begin = runs.start(run);
            for_words(is_sampled ? begin : round_up(begin, kBlock), begin + runs.length,
                      [&](int64_t word, uint64_t bits) {
                          words_[word] = is_sampled ? words_[word] | bits : words_[word] & ~bits;
                      });
        }
    }

  private:
    template <class Visit>
    static void for_words(int64_t begin, int64_t end, Visit visit) {
        if (begin >= end) return;
        const uint64_t first = uint64_t(begin) / kBlock, last = uint64_t(end - 1) / kBlock;
        const uint64_t head = ~uint64_t{0} << first % 64, tail = ~uint64_t{0} >> (63 - last % 64);
        if (first / 64 == last / 64) return visit(first / 64, head & tail);
        visit(first / 64, head);
        for (uint64_t word = first / 64 + 1; word < last / 64; ++word) visit(word, ~uint64_t{0});
        visit(last / 64, tail);
    }

    bool any_between(int64_t begin, int64_t end) const {
        uint64_t found = 0;
        for_words(begin, end, [&](int64_t word, uint64_t bits) { found |= words_[word] & bits; });
        return found != 0;
    }

    std::vector<uint64_t> words_;
};

}  // namespace emu
