// Tensors, and the scalar unit's access to them.
#pragma once

#include "types.h"

namespace emu {

EMU_API void read_scalar(void* value, const Global& from, const Site& at);
EMU_API void read_scalar(void* value, const Local& from, const Site& at);
EMU_API void write_scalar(const Local& to, const void* value, const Site& at);
EMU_API void write_scalar(const Global& to, const void* value, const Site& at);
// Writes back and drops the data cache's line for `line`, or all its lines if that is null.
EMU_API void flush_data_cache(const Global* line, const Site& at);

// Stands for the reference that `tensor(index)` gives on a card.
template <class Tensor>
struct Element {
    using T = typename Tensor::PrimType;
    operator T() const { return tensor.GetValue(0, at); }
    void operator=(T value) { tensor.SetValue(0, value, at); }
    void operator=(const Element& other) { *this = T(other); }
    Tensor tensor;
    Site at;
};

}  // namespace emu

namespace AscendC {

using int4b_t = emu::Int4;

enum class TPosition : uint8_t {
    GM,
    A1,
    A2,
    B1,
    B2,
    C1,
    C2,
    CO1,
    CO2,
    VECIN,
    VECOUT,
    VECCALC,
    LCM = VECCALC,
    SPM,
    SHM = SPM,
    TSCM,
    C2PIPE2GM,
    C2PIPE2LOCAL,
    MAX
};
using QuePosition = TPosition;

enum class Hardware : uint8_t { L1, L0A, L0B, L0C, BIAS, FIXBUF, UB, GM, MAX };  // as emu::Memory

constexpr Hardware GetPhyType(TPosition position) {
    using H = Hardware;
    constexpr H memories[] = {H::GM,   H::L1,  H::L0A,    H::L1, H::L0B, H::L1,
                              H::BIAS, H::L0C, H::GM,     H::UB, H::UB,  H::UB,
                              H::L1,   H::L1,  H::FIXBUF, H::UB, H::UB};
    return memories[static_cast<int>(position)];
}
constexpr emu::Memory MemoryAt(TPosition position) {
    return static_cast<emu::Memory>(GetPhyType(position));
}

using TBufHandle = uint8_t*;  // here, the number of a slot
struct TBuffAddr {
    uint32_t dataLen = 0, bufferAddr = 0;
    TBufHandle bufferHandle = nullptr;
    uint8_t logicPos = 0;
};

template <class T>
struct LocalTensor : emu::Local {
    using PrimType = T;

    LocalTensor() : Local{emu::Memory::kNone, emu::kTypeOf<T>, 0, 0} {}
    LocalTensor(TPosition position, uint32_t address, uint32_t count)
        : Local{MemoryAt(position), emu::kTypeOf<T>, address,
                address + count * emu::kBitsOf<T> / 8},
          position(position),
          size_end(end) {}
    LocalTensor(const Local& buffer, TPosition position, int64_t skip_bytes, int64_t size_end)
        : Local{buffer.memory, emu::kTypeOf<T>, buffer.offset + skip_bytes, buffer.end,
                buffer.slot},
          position(position),
          size_end(size_end) {}

    LocalTensor operator[](uint32_t index) const {
        return {*this, position, index * emu::kBitsOf<T> / 8, size_end};
    }
    template <class U>
    LocalTensor<U> ReinterpretCast() const {
        return {*this, position, 0, size_end};
    }
    emu::Element<LocalTensor> operator()(uint32_t index, emu::Site at = emu::Site()) const {
        return {(*this)[index], at};
    }
    T GetValue(uint32_t index, emu::Site at = emu::Site()) const {
        T value;
        emu::read_scalar(&value, (*this)[index], at);
        return value;
    }
    template <class U>
    void SetValue(uint32_t index, U given, emu::Site at = emu::Site()) const {
        const T value = given;
        emu::write_scalar((*this)[index], &value, at);
    }
    uint64_t GetPhyAddr() const { return offset; }
    uint64_t GetPhyAddr(uint32_t index) const { return (*this)[index].offset; }
    int32_t GetPosition() const { return static_cast<int32_t>(position); }
    uint32_t GetSize() const { return GetLength() * 8 / emu::kBitsOf<T>; }
    uint32_t GetLength() const { return size_end - offset; }
    void SetSize(uint32_t count) { SetBufferLen(count * sizeof(T)); }
    void SetBufferLen(uint32_t bytes) { size_end = offset + bytes; }
    TBufHandle GetBufferHandle() const { return reinterpret_cast<TBufHandle>(intptr_t{slot}); }
    // Callers often leave out the length, so only the memory's end bounds such a tensor.
    void SetAddr(const TBuffAddr& address) {
        *this = {static_cast<TPosition>(address.logicPos), address.bufferAddr, INT32_MAX};
        slot = reinterpret_cast<intptr_t>(address.bufferHandle);
        SetBufferLen(address.dataLen);
    }

    // Stands for the vendor's member `address_`.
    struct Address {
        operator TBuffAddr() const {
            return {tensor.GetLength(), uint32_t(tensor.offset), tensor.GetBufferHandle(),
                    uint8_t(tensor.position)};
        }
        void operator=(const TBuffAddr& address) { tensor.SetAddr(address); }
        void operator=(const Address& other) { tensor.SetAddr(other); }
        LocalTensor& tensor;
    };
    Address address() const { return {const_cast<LocalTensor&>(*this)}; }

    TPosition position = TPosition::GM;
    int64_t size_end = 0;  // only for GetSize: a card lets an instruction use all of the buffer
};

template <Hardware kHardware = Hardware::UB>
class LocalMemAllocator {
  public:
    template <class T>
    LocalTensor<T> Alloc(uint32_t count) {
        using P = TPosition;
        constexpr P positions[] = {P::A1, P::A2, P::B2, P::CO1, P::C2, P::C2PIPE2GM, P::VECCALC};
        return Alloc<positions[static_cast<int>(kHardware)], T>(count);
    }
    template <TPosition kPosition, class T>
    LocalTensor<T> Alloc(uint32_t count) {
        static_assert(GetPhyType(kPosition) == kHardware, "the position is not in this memory");
        const LocalTensor<T> tensor(kPosition, used_, count);
        used_ = tensor.end;
        return tensor;
    }
    template <class T, uint32_t kCount>
    LocalTensor<T> Alloc() {
        return Alloc<T>(kCount);
    }
    template <TPosition kPosition, class T, uint32_t kCount>
    LocalTensor<T> Alloc() {
        return Alloc<kPosition, T>(kCount);
    }
    uint32_t GetCurAddr() const { return used_; }

  private:
    int64_t used_ = 0;
};

enum class CacheMode { CACHE_MODE_DISABLE, CACHE_MODE_NORMAL };
enum class CacheRwMode { READ = 1, WRITE, RW };

template <class T>
struct GlobalTensor : emu::Global {
    using PrimType = T;

    GlobalTensor() : Global{nullptr, emu::kTypeOf<T>, 0} {}

    void SetGlobalBuffer(T* pointer, uint64_t count = 0) {
        base = (uint8_t*)pointer;
        offset = 0;
        size_end = count * sizeof(T);
    }
    GlobalTensor operator[](uint64_t index) const {
        GlobalTensor moved = *this;
        moved.offset += static_cast<int64_t>(index) * emu::kBitsOf<T> / 8;
        return moved;
    }
    T GetValue(uint64_t index, emu::Site at = emu::Site()) const {
        T value;
        emu::read_scalar(&value, (*this)[index], at);
        return value;
    }
    void SetValue(uint64_t index, T value, emu::Site at = emu::Site()) const {
        emu::write_scalar((*this)[index], &value, at);
    }
    emu::Element<GlobalTensor> operator()(uint64_t index, emu::Site at = emu::Site()) const {
        return {(*this)[index], at};
    }
    T* GetPhyAddr(uint64_t index = 0) const { return reinterpret_cast<T*>(base + offset) + index; }
    T* address() const { return GetPhyAddr(); }
    uint64_t GetSize() const { return size_end > offset ? (size_end - offset) / sizeof(T) : 0; }
    template <CacheRwMode = CacheRwMode::RW>
    void SetL2CacheHint(CacheMode) {}  // as on a device built without L2_CACHE_HINT

    int64_t size_end = 0;
};

enum class CacheLine { SINGLE_CACHE_LINE, ENTIRE_DATA_CACHE };
enum class DcciDst { CACHELINE_ALL, CACHELINE_UB, CACHELINE_OUT, CACHELINE_ATOMIC };

template <class T, CacheLine kExtent, DcciDst = DcciDst::CACHELINE_OUT>
void DataCacheCleanAndInvalid(const GlobalTensor<T>& tensor, emu::Site at = emu::Site()) {
    emu::flush_data_cache(kExtent == CacheLine::SINGLE_CACHE_LINE ? &tensor : nullptr, at);
}

}  // namespace AscendC
