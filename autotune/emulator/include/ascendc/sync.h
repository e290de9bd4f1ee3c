// Flags, barriers, and the modes that outlast an instruction.
#pragma once

#include "tensor.h"

enum event_t {
    EVENT_ID0,
    EVENT_ID1,
    EVENT_ID2,
    EVENT_ID3,
    EVENT_ID4,
    EVENT_ID5,
    EVENT_ID6,
    EVENT_ID7
};

namespace AscendC {

using TEventID = int8_t;

#define EMU_EVENTS(a, b) a##_##b = PIPE_##a * 8 + PIPE_##b, b##_##a = PIPE_##b * 8 + PIPE_##a
enum class HardEvent : uint8_t {
    EMU_EVENTS(MTE2, MTE1),
    EMU_EVENTS(MTE1, M),
    EMU_EVENTS(M, FIX),
    EMU_EVENTS(MTE2, M),
    EMU_EVENTS(MTE2, FIX),
    EMU_EVENTS(MTE1, FIX),
    EMU_EVENTS(MTE1, MTE3),
    EMU_EVENTS(MTE2, MTE3),
    EMU_EVENTS(MTE2, V),
    EMU_EVENTS(V, MTE3),
    EMU_EVENTS(M, V),
    EMU_EVENTS(MTE1, V),
    EMU_EVENTS(S, V),
    EMU_EVENTS(S, MTE2),
    EMU_EVENTS(S, MTE3),
    FIX_MTE3 = PIPE_FIX * 8 + PIPE_MTE3,
    FIX_S = PIPE_FIX * 8 + PIPE_S,
    M_S = PIPE_M * 8 + PIPE_S,
    V_V = PIPE_V * 8 + PIPE_V,  // these two are barriers
    FIX_FIX = PIPE_FIX * 8 + PIPE_FIX,
    MAX = PIPE_ALL * 8
};
#undef EMU_EVENTS

}  // namespace AscendC

namespace emu {

enum class Atomic : uint8_t { kNone, kAdd, kMax, kMin };

EMU_API void set_flag(AscendC::HardEvent event, int32_t id, const Site& at);
EMU_API void wait_flag(AscendC::HardEvent event, int32_t id, const Site& at);
EMU_API void barrier(pipe_t pipe, const Site& at);
EMU_API void set_sync_address(uint64_t address, const Site& at);
EMU_API void cross_set(int mode, pipe_t pipe, int64_t id, const Site& at);
EMU_API void cross_wait(int64_t id, const Site& at);
EMU_API void sync_all(bool own_kind_only, const Site& at);
EMU_API void sync_through_memory(const Global& counters, const Local& scratch, int64_t cores,
                                 const Site& at);
EMU_API void set_atomic(Atomic op, Type type, const Site& at);
EMU_API void set_hf32(bool on, const Site& at);

}  // namespace emu

namespace AscendC {

template <HardEvent kEvent>
void SetFlag(int32_t id, emu::Site at = emu::Site()) {
    emu::set_flag(kEvent, id, at);
}
template <HardEvent kEvent>
void WaitFlag(int32_t id, emu::Site at = emu::Site()) {
    emu::wait_flag(kEvent, id, at);
}
template <pipe_t kPipe>
void PipeBarrier(emu::Site at = emu::Site()) {
    emu::barrier(kPipe, at);
}

template <pipe_t kFrom, pipe_t kTo>
struct TQueSync {
    static constexpr HardEvent kEvent = static_cast<HardEvent>(kFrom * 8 + kTo);
    void SetFlag(TEventID id, emu::Site at = emu::Site()) { emu::set_flag(kEvent, id, at); }
    void WaitFlag(TEventID id, emu::Site at = emu::Site()) { emu::wait_flag(kEvent, id, at); }
};

inline void SetSyncBaseAddr(uint64_t address, emu::Site at = emu::Site()) {
    emu::set_sync_address(address, at);
}
template <uint8_t kMode, pipe_t kPipe>
void CrossCoreSetFlag(int64_t id, emu::Site at = emu::Site()) {
    emu::cross_set(kMode, kPipe, id, at);
}
template <uint8_t kMode = 0, pipe_t kPipe = PIPE_S>  // this chip ignores both
void CrossCoreWaitFlag(int64_t id, emu::Site at = emu::Site()) {
    emu::cross_wait(id, at);
}
template <bool kVectorOnly = true>
void SyncAll(emu::Site at = emu::Site()) {
    emu::sync_all(kVectorOnly, at);
}
template <bool kVectorOnly = true>
void SyncAll(const GlobalTensor<int32_t>& counters, const LocalTensor<int32_t>& scratch,
             int32_t cores = 0, emu::Site at = emu::Site()) {
    emu::sync_through_memory(counters, scratch, cores, at);
}

template <class T>
void SetAtomicAdd(emu::Site at = emu::Site()) {
    emu::set_atomic(emu::Atomic::kAdd, emu::kTypeOf<T>, at);
}
template <class T>
void SetAtomicMax(emu::Site at = emu::Site()) {
    emu::set_atomic(emu::Atomic::kMax, emu::kTypeOf<T>, at);
}
template <class T>
void SetAtomicMin(emu::Site at = emu::Site()) {
    emu::set_atomic(emu::Atomic::kMin, emu::kTypeOf<T>, at);
}
inline void SetAtomicNone(emu::Site at = emu::Site()) {
    emu::set_atomic(emu::Atomic::kNone, emu::Type::kOther, at);
}
inline void DisableDmaAtomic(emu::Site at = emu::Site()) { SetAtomicNone(at); }
inline void InitSocState(emu::Site at = emu::Site()) { SetAtomicNone(at); }

enum class HF32Mode { DISABLE, ENABLE };
inline void SetHF32Mode(bool on, emu::Site at = emu::Site()) { emu::set_hf32(on, at); }
inline void SetHF32Mode(HF32Mode mode, emu::Site at = emu::Site()) {
    emu::set_hf32(mode == HF32Mode::ENABLE, at);
}
enum class HF32TransMode { NEAREST_ZERO, NEAREST_EVEN };
inline void SetHF32TransMode(HF32TransMode) {}  // the modes differ only on ties
inline void SetHF32TransMode(bool) {}

// The order in which the cube fills L0C changes no value.
inline void SetMMLayoutTransform(bool) {}
inline void SetMMRowMajor() {}
inline void SetMMColumnMajor() {}

}  // namespace AscendC

inline void pipe_barrier(pipe_t pipe, emu::Site at = emu::Site()) { emu::barrier(pipe, at); }
inline void set_flag(pipe_t from, pipe_t to, int32_t id, emu::Site at = emu::Site()) {
    emu::set_flag(static_cast<AscendC::HardEvent>(from * 8 + to), id, at);
}
inline void wait_flag(pipe_t from, pipe_t to, int32_t id, emu::Site at = emu::Site()) {
    emu::wait_flag(static_cast<AscendC::HardEvent>(from * 8 + to), id, at);
}
inline void set_ffts_base_addr(uint64_t address, emu::Site at = emu::Site()) {
    emu::set_sync_address(address, at);
}
