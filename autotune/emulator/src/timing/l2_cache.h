// The shared L2: which 128-byte sectors it holds, least recently used first out.
// What is written reaches HBM only when it has to make room.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "trace.h"

namespace timing {

constexpr uint64_t kSectorBytes = 128;
constexpr uint64_t kLineBytes = 512;

// Each buffer is seen as a matrix and cut into patches of 16 rows by one line, a bit per sector,
// so a tile costs one step per 8 KiB instead of one per row.
class L2Cache {
  public:
    struct Lookup {
        uint64_t sectors = 0;
        uint64_t missed = 0;
        uint64_t written_back = 0;  // changed sectors that had to make room
        uint64_t last_fetch = 0;    // the latest transfer that brought in any of the hits
    };

    explicit L2Cache(double bytes) : capacity_(static_cast<uint64_t>(bytes) / kSectorBytes) {}

    // Brings in what `transfer` misses. `serial` names it, and grows from call to call.
    Lookup access(const Transfer& transfer, bool writes, uint64_t serial) {
        Matrix& matrix = matrix_of(transfer);
        const uint64_t offset = transfer.address & ((uint64_t{1} << kBufferShift) - 1);
        const uint64_t column = offset % matrix.pitch;
        lookup_ = {};
        serial_ = serial;
        writes_ = writes;
        if (transfer.stride == matrix.pitch && column + transfer.row_bytes <= matrix.pitch) {
            touch_rectangle(matrix, offset / matrix.pitch, transfer.rows, column,
                            transfer.row_bytes);
        } else if (transfer.stride == transfer.row_bytes) {
            touch_range(matrix, offset, uint64_t{transfer.rows} * transfer.row_bytes);
        } else {
            for (uint32_t row = 0; row < transfer.rows; ++row) {
                touch_range(matrix, offset + row * transfer.stride, transfer.row_bytes);
            }
        }
        while (held_ > capacity_) evict(patches_[kHead].newer);
        return lookup_;
    }

    // Brings in the first `bytes` of the buffer that `transfer` lies in.
    void preload(const Transfer& transfer, uint64_t bytes) {
        touch_range(matrix_of(transfer), 0, bytes);
        while (held_ > capacity_) evict(patches_[kHead].newer);
    }

  private:
    static constexpr uint64_t kPatchRows = 16;
    static constexpr uint64_t kLineSectors = kLineBytes / kSectorBytes;
    static constexpr uint32_t kHead = 0;  // closes the ring of held patches

    struct Patch {
        uint64_t sectors = 0;
        uint64_t changed = 0;
        uint64_t fetch = 0;
        uint32_t older = kHead;
        uint32_t newer = kHead;
    };

    struct Matrix {
        uint64_t pitch = 0;
        std::vector<uint32_t> patches;  // indices into patches_; kHead: never touched
    };

    // The first transfer sets the pitch. Any pitch is right; a matching one is fast.
    Matrix& matrix_of(const Transfer& transfer) {
        const uint64_t buffer = transfer.address >> kBufferShift;
        if (buffer >= matrices_.size()) matrices_.resize(buffer + 1);
        Matrix& matrix = matrices_[buffer];
        if (matrix.pitch == 0) {
            const bool strided = transfer.rows > 1 && transfer.stride > transfer.row_bytes;
            matrix.pitch = std::max(strided ? transfer.stride : 0, kLineBytes);
        }
        return matrix;
    }

    void touch_range(Matrix& matrix, uint64_t offset, uint64_t bytes) {
        while (bytes > 0) {
            const uint64_t column = offset % matrix.pitch;
            const uint64_t width = std::min(bytes, matrix.pitch - column);
            const uint64_t rows = width == matrix.pitch ? bytes / width : 1;
            touch_rectangle(matrix, offset / matrix.pitch, rows, column, width);
            offset += rows * width;
            bytes -= rows * width;
        }
    }

    void touch_rectangle(Matrix& matrix, uint64_t row, uint64_t rows, uint64_t column,
                         uint64_t width) {
        const uint64_t across = (matrix.pitch + kLineBytes - 1) / kLineBytes;
        const uint64_t first = column / kSectorBytes;
        const uint64_t end = (column + width + kSectorBytes - 1) / kSectorBytes;
        const uint64_t bands = (row + rows + kPatchRows - 1) / kPatchRows;
        if (matrix.patches.size() < bands * across) matrix.patches.resize(bands * across, kHead);
        for (uint64_t band = row / kPatchRows; band < bands; ++band) {
            const uint64_t down =
                bits(row, row + rows, band * kPatchRows, kPatchRows, kLineSectors);
            for (uint64_t line = first / kLineSectors; line * kLineSectors < end; ++line) {
                const uint64_t along = bits(first, end, line * kLineSectors, kLineSectors, 1);
                touch(matrix.patches[band * across + line], down & (along * 0x1111111111111111));
            }
        }
    }

    // The part of [first, end) that lies in [base, base + count), as `each` bits per item.
    static uint64_t bits(uint64_t first, uint64_t end, uint64_t base, uint64_t count,
                         uint64_t each) {
        const uint64_t low = (std::max(first, base) - base) * each;
        const uint64_t high = std::min(end - base, count) * each;
        return (~uint64_t{0} >> (64 - (high - low))) << low;
    }

    static uint64_t count(uint64_t sectors) {
        return sectors == 0 ? 0 : ~sectors == 0 ? 64 : __builtin_popcountll(sectors);
    }

    void touch(uint32_t& index, uint64_t sectors) {
        if (index == kHead) {
            index = static_cast<uint32_t>(patches_.size());
            patches_.emplace_back();
        }
        Patch& patch = patches_[index];
        const uint64_t missed = count(sectors & ~patch.sectors);
        if (sectors & patch.sectors) lookup_.last_fetch = std::max(lookup_.last_fetch, patch.fetch);
        if (missed) patch.fetch = serial_;
        if (patch.sectors) unlink(patch);
        patch.sectors |= sectors;
        if (writes_) patch.changed |= sectors;
        patch.older = patches_[kHead].older;
        patch.newer = kHead;
        patches_[patch.older].newer = index;
        patches_[kHead].older = index;
        held_ += missed;
        lookup_.missed += missed;
        lookup_.sectors += count(sectors);
    }

    void evict(uint32_t index) {
        Patch& patch = patches_[index];
        unlink(patch);
        held_ -= count(patch.sectors);
        lookup_.written_back += count(patch.changed);
        patch.sectors = patch.changed = 0;
    }

    void unlink(const Patch& patch) {
        patches_[patch.older].newer = patch.newer;
        patches_[patch.newer].older = patch.older;
    }

    uint64_t capacity_;
    uint64_t held_ = 0;
    uint64_t serial_ = 0;
    bool writes_ = false;
    Lookup lookup_;
    std::vector<Matrix> matrices_;
    std::vector<Patch> patches_{Patch{}};
};

}  // namespace timing
