// Tensors, and the buffers they are cut from.
#pragma once

#include "types.h"

namespace emu {

// Sets the offset and end of `tensor`, in the memory that it names.
EMU_API void allocate(Local& tensor, int64_t bytes, const Site& at);
EMU_API void open_pipe(void* pipe, const Site& at);
EMU_API void close_pipe(const Site& at);
EMU_API void* current_pipe();
EMU_API void read_scalar(void* value, const Global& from, const Site& at);
EMU_API void read_scalar(void* value, const Local& from, const Site& at);
EMU_API void write_scalar(const Local& to, const void* value, const Site& at);

}  // namespace emu

namespace AscendC {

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
    C2PIPE2GM
};
using QuePosition = TPosition;

constexpr emu::Memory MemoryAt(TPosition position) {
    using M = emu::Memory;
    constexpr M memories[] = {M::kNone, M::kL1,        M::kL0A,        M::kL1,   M::kL0B,
                              M::kL1,   M::kBiasTable, M::kL0C,        M::kNone, M::kUb,
                              M::kUb,   M::kUb,        M::kScaleBuffer};
    return memories[static_cast<int>(position)];
}

template <class T>
struct LocalTensor : emu::Local {
    using PrimType = T;

    LocalTensor() : Local{emu::Memory::kNone, emu::kTypeOf<T>, 0, 0} {}
    LocalTensor(emu::Memory memory, int64_t address, int64_t count)
        : Local{memory, emu::kTypeOf<T>, address, address + count * int64_t{sizeof(T)}} {}
    LocalTensor(TPosition position, uint32_t address, uint32_t count)
        : LocalTensor(MemoryAt(position), address, count) {}
    LocalTensor(const Local& from, int64_t skip_bytes)
        : Local{from.memory, emu::kTypeOf<T>, from.offset + skip_bytes, from.end} {}

    LocalTensor operator[](uint32_t index) const { return {*this, index * int64_t{sizeof(T)}}; }
    template <class U>
    LocalTensor<U> ReinterpretCast() const {
        return {*this, 0};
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
    uint32_t GetSize() const { return (end - offset) / sizeof(T); }
    template <class Address>
    void SetAddr(const Address&, emu::Site at = emu::Site()) {
        emu::unimplemented("LocalTensor::SetAddr", at);
    }
};

enum class Hardware : uint8_t { L1, L0A, L0B, L0C, BIAS, FIXBUF, UB };  // in emu::Memory's order

template <Hardware kHardware = Hardware::UB>
class LocalMemAllocator {
  public:
    template <class T>
    LocalTensor<T> Alloc(uint32_t count) {
        const LocalTensor<T> tensor(kMemory, used_, count);
        used_ = tensor.end;
        return tensor;
    }
    template <TPosition kPosition, class T>
    LocalTensor<T> Alloc(uint32_t count) {
        static_assert(MemoryAt(kPosition) == kMemory, "the position is not in this memory");
        return Alloc<T>(count);
    }
    template <class T, uint32_t kCount>
    LocalTensor<T> Alloc() {
        return Alloc<T>(kCount);
    }
    template <TPosition kPosition, class T, uint32_t kCount>
    LocalTensor<T> Alloc() {
        return Alloc<kPosition, T>(kCount);
    }

  private:
    static constexpr emu::Memory kMemory = static_cast<emu::Memory>(kHardware);
    int64_t used_ = 0;
};

enum class CacheMode { CACHE_MODE_DISABLE, CACHE_MODE_NORMAL };

template <class T>
struct GlobalTensor : emu::Global {
    using PrimType = T;

    GlobalTensor() : Global{nullptr, emu::kTypeOf<T>, 0} {}

    void SetGlobalBuffer(T* pointer, uint64_t /*count*/ = 0) {
        base = reinterpret_cast<uint8_t*>(pointer);
        offset = 0;
    }
    GlobalTensor operator[](uint64_t index) const {
        GlobalTensor moved = *this;
        moved.offset += index * sizeof(T);
        return moved;
    }
    T GetValue(uint64_t index, emu::Site at = emu::Site()) const {
        T value;
        emu::read_scalar(&value, (*this)[index], at);
        return value;
    }
    T* GetPhyAddr() const { return reinterpret_cast<T*>(base + offset); }
    void SetL2CacheHint(CacheMode) {}  // as on a device built without L2_CACHE_HINT
};

template <TPosition kPosition = TPosition::VECCALC>
struct TBuf {
    template <class T>
    LocalTensor<T> Get() const {
        return {whole, 0};
    }
    template <class T>
    LocalTensor<T> GetWithOffset(uint32_t /*count*/, uint32_t byte_offset) const {
        return {whole, byte_offset};
    }

    emu::Local whole{MemoryAt(kPosition), emu::Type::kU8, 0, 0};
};

class TPipe {
  public:
    TPipe(emu::Site at = emu::Site()) : opened_at_(at) { emu::open_pipe(this, at); }
    ~TPipe() {
        if (!destroyed_) emu::close_pipe(opened_at_);
    }

    template <TPosition kPosition>
    bool InitBuffer(TBuf<kPosition>& buffer, uint32_t bytes, emu::Site at = emu::Site()) {
        emu::allocate(buffer.whole, bytes, at);
        return true;
    }
    void Destroy(emu::Site at = emu::Site()) {
        destroyed_ = true;
        emu::close_pipe(at);
    }

  private:
    emu::Site opened_at_;
    bool destroyed_ = false;
};

}  // namespace AscendC

inline AscendC::TPipe* GetTPipePtr() { return static_cast<AscendC::TPipe*>(emu::current_pipe()); }
