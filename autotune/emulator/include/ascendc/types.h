// Element types, memories and pipes: the words that a kernel and the library share.
#pragma once

#include <stddef.h>
#include <stdint.h>

#define EMU_API __attribute__((visibility("default")))

namespace emu {

// As a default argument, this is the place of the call.
struct Site {
    explicit Site(const char* file = __builtin_FILE(), int line = __builtin_LINE())
        : file(file), line(line) {}
    const char* file;
    int line;
};

enum class Type : uint8_t {
    kI4,
    kI8,
    kU8,
    kI16,
    kU16,
    kF16,
    kBf16,
    kI32,
    kU32,
    kF32,
    kI64,
    kU64,
    kOther
};
enum class Memory : uint8_t { kL1, kL0A, kL0B, kL0C, kBiasTable, kScaleBuffer, kUb, kNone };

// A tensor on the core: it starts at byte `offset`, in a buffer that ends at byte `end`.
struct Local {
    Memory memory;
    Type type;
    int64_t offset;
    int64_t end;
    int32_t slot = 0;  // which of the queues' buffers that is, from 1; or 0
};

// A tensor in global memory. `base` tells which argument it belongs to, however far `offset`
// strays.
struct Global {
    uint8_t* base;
    Type type;
    int64_t offset;
};

EMU_API uint16_t narrow_float(Type type, float value);
EMU_API float widen_float(Type type, uint16_t bits);

template <Type kType>
struct Float16 {
    Float16() = default;
    Float16(float value) : bits(narrow_float(kType, value)) {}
    operator float() const { return widen_float(kType, bits); }
    uint16_t bits;
};

struct Int4 {
    Int4(int value = 0) : storage(value & 15) {}
    uint8_t storage;
};

template <class T>
constexpr Type kTypeOf = Type::kOther;
#define EMU_TYPE(T, type) \
    template <>           \
    inline constexpr Type kTypeOf<T> = Type::type
EMU_TYPE(Int4, kI4);
EMU_TYPE(int8_t, kI8);
EMU_TYPE(uint8_t, kU8);
EMU_TYPE(int16_t, kI16);
EMU_TYPE(uint16_t, kU16);
EMU_TYPE(Float16<Type::kF16>, kF16);
EMU_TYPE(Float16<Type::kBf16>, kBf16);
EMU_TYPE(int32_t, kI32);
EMU_TYPE(uint32_t, kU32);
EMU_TYPE(float, kF32);
EMU_TYPE(int64_t, kI64);
EMU_TYPE(uint64_t, kU64);
#undef EMU_TYPE

template <class T>
constexpr int64_t kBitsOf = kTypeOf<T> == Type::kI4 ? 4 : 8 * sizeof(T);

[[noreturn]] EMU_API void unimplemented(const char* what, const Site& at);
EMU_API void report_assertion(const Site& at, const char* pattern, ...);

// A parameter that takes any argument, and notes the place of the call.
struct Anything {
    Anything(Site at = Site()) : at(at) {}
    template <class T>
    Anything(const T&, Site at = Site()) : at(at) {}
    Site at;
};

}  // namespace emu

// Declares a call that fails by name. Any overload that is emulated is preferred to these. The
// three take template arguments that start with no type, with one, and with two.
#define EMU_NOT_EMULATED(Name)        \
    EMU_REFUSED(Name, auto...)        \
    EMU_REFUSED(Name, class, auto...) \
    EMU_REFUSED(Name, class, class, auto...)
#define EMU_REFUSED(Name, ...)                              \
    template <__VA_ARGS__, class... Rest>                   \
    void Name(emu::Anything first = emu::Site(), Rest...) { \
        emu::unimplemented(#Name, first.at);                \
    }

enum pipe_t { PIPE_S, PIPE_MTE2, PIPE_MTE1, PIPE_M, PIPE_FIX, PIPE_V, PIPE_MTE3, PIPE_ALL };
