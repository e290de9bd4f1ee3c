// TPipe, the buffers and event ids that it hands out, and queues of tensors between two pipes.
#pragma once

#include "sync.h"
#include "tensor.h"

namespace AscendC {
enum class TBufState : uint8_t { FREE, OCCUPIED, ENQUE, DEQUE };
}

namespace emu {

using AscendC::TPosition;

// Bytes of a memory that a TBufPool hands out.
struct Pool {
    Local range;
    int64_t used = 0;
};

struct Queue {
    TPosition from, to;
    int32_t depth;       // 0: each buffer keeps its own flags, and they pass in any order
    int32_t number = 0;  // from 1, once InitBuffer has run
};

struct QueueCounts {
    int32_t queued, free;
};

EMU_API void open_pipe(void* pipe, const Site& at);
EMU_API void reset_pipe(const Site& at);
EMU_API void close_pipe(const Site& at);
EMU_API void* current_pipe(const Site& at);
// These set the offset and end of `tensor`, in the memory that it names.
EMU_API void allocate(Local& tensor, int64_t bytes, const Site& at);
EMU_API void allocate(Pool& pool, Local& tensor, int64_t bytes, const Site& at);
EMU_API void reset_pool(Pool& pool, const Site& at);
// Between these two, every Matmul object is given the same bytes of L1, or of L0C.
EMU_API void begin_sharing(Memory memory, int64_t bytes, bool takes_upper_half);
EMU_API void end_sharing(Memory memory);

EMU_API int8_t free_event_id(AscendC::HardEvent event, bool takes, const Site& at);
EMU_API void release_event_id(AscendC::HardEvent event, int32_t id, const Site& at);

// `pool` is null for the TPipe's own memory.
EMU_API void init_queue(Queue& queue, Pool* pool, int64_t buffers, int64_t bytes, const Site& at);
EMU_API Local alloc_tensor(const Queue& queue, const Site& at);
// `route` is the queue itself, unless the call names other positions.
EMU_API void enqueue(const Queue& route, int32_t slot, const Site& at);
EMU_API Local dequeue(const Queue& route, int32_t slot_at_depth_0, const Site& at);
EMU_API void free_tensor(const Queue& queue, int32_t slot, const Site& at);
EMU_API void free_events(const Queue& queue, const Site& at);
EMU_API Local buffer_of_slot(const Queue& queue, int32_t slot, const Site& at);
EMU_API AscendC::TBufState state_of_slot(const Queue& queue, int32_t slot, const Site& at);
EMU_API QueueCounts count_buffers(const Queue& queue, const Site& at);

// The two ends of a TQue at each position.
constexpr TPosition producer_at(TPosition position) {
    using P = TPosition;
    constexpr P producers[] = {P::GM,     P::GM,      P::A1,     P::GM,  P::B1,
                               P::GM,     P::C1,      P::CO1,    P::CO2, P::GM,
                               P::VECOUT, P::VECCALC, P::VECOUT, P::GM,  P::B1};
    return producers[static_cast<int>(position)];
}
constexpr TPosition consumer_at(TPosition position) {
    return position == TPosition::CO1 || position == TPosition::VECOUT ? TPosition::GM : position;
}

}  // namespace emu

namespace AscendC {

constexpr TEventID INVALID_TEVENTID = -1;

// Ignored: on a card these trim the scalar unit's work.
struct TQueConfig {
    bool nd2nz = false, nz2nd = false, scmBlockGroup = false;
    uint32_t bufferLen = 0, bufferNumber = 0, consumerSize = 0;
    TPosition consumer[8] = {};
    bool enableStaticEvtId = false, enableLoopQueue = false;
};

template <TPosition kFrom, TPosition kTo, int32_t kDepth, auto kConfig = 0>
class TQueBind : public emu::Queue {
    using Site = emu::Site;

  public:
    TQueBind() : Queue{kFrom, kTo, kDepth} {}

    template <class T>
    LocalTensor<T> AllocTensor(Site at = Site()) {
        return tensor_of<T>(emu::alloc_tensor(*this, at));
    }
    template <class T>
    void AllocTensor(LocalTensor<T>& tensor, Site at = Site()) {
        tensor = AllocTensor<T>(at);
    }

    template <class T>
    bool EnQue(const LocalTensor<T>& tensor, Site at = Site()) {
        return EnQue<kFrom, kTo>(tensor, at);
    }
    template <TPosition kSource, TPosition kTarget, class T>
    bool EnQue(const LocalTensor<T>& tensor, Site at = Site()) {
        emu::enqueue({kSource, kTarget, kDepth, number}, tensor.slot, at);
        return true;
    }
    bool EnQue(TBufHandle buffer, Site at = Site()) {
        emu::enqueue(*this, reinterpret_cast<intptr_t>(buffer), at);
        return true;
    }

    template <class T>
    LocalTensor<T> DeQue(Site at = Site()) {
        return DeQue<kFrom, kTo, T>(at);
    }
    template <TPosition kSource, TPosition kTarget, class T>
    LocalTensor<T> DeQue(Site at = Site()) {
        return tensor_of<T>(emu::dequeue({kSource, kTarget, kDepth, number}, 0, at));
    }
    template <class T>
    void DeQue(LocalTensor<T>& tensor, Site at = Site()) {
        static_assert(kDepth == 0, "only a queue of depth 0 takes the tensor as an argument");
        emu::dequeue(*this, tensor.slot, at);
    }
    TBufHandle DeQue(Site at = Site()) { return DeQue<uint8_t>(at).GetBufferHandle(); }

    template <class T>
    void FreeTensor(const LocalTensor<T>& tensor, Site at = Site()) {
        emu::free_tensor(*this, tensor.slot, at);
    }
    void FreeBuffer(TBufHandle buffer, Site at = Site()) {
        emu::free_tensor(*this, reinterpret_cast<intptr_t>(buffer), at);
    }
    void FreeAllEvent(Site at = Site()) { emu::free_events(*this, at); }

    TBuffAddr GetBufferAddr(TBufHandle buffer, Site at = Site()) {
        const emu::Local bytes = emu::buffer_of_slot(*this, reinterpret_cast<intptr_t>(buffer), at);
        return {uint32_t(bytes.end - bytes.offset), uint32_t(bytes.offset), buffer,
                uint8_t(kPosition)};
    }
    template <class T>
    TBufState GetState(const LocalTensor<T>& tensor, Site at = Site()) const {
        return emu::state_of_slot(*this, tensor.slot, at);
    }
    int32_t GetTensorCountInQue(Site at = Site()) { return emu::count_buffers(*this, at).queued; }
    bool HasTensorInQue(Site at = Site()) { return GetTensorCountInQue(at) > 0; }
    bool VacantInQue(Site at = Site()) { return GetTensorCountInQue(at) < kDepth; }
    bool HasIdleBuffer(Site at = Site()) { return emu::count_buffers(*this, at).free > 0; }

  private:
    static constexpr TPosition kPosition = GetPhyType(kTo) == Hardware::GM ? kFrom : kTo;

    template <class T>
    static LocalTensor<T> tensor_of(const emu::Local& buffer) {
        return {buffer, kPosition, 0, buffer.end};
    }
};

template <TPosition kPosition, int32_t kDepth, auto kConfig = 0>
class TQue
    : public TQueBind<emu::producer_at(kPosition), emu::consumer_at(kPosition), kDepth, kConfig> {};

template <TPosition kFrom, int32_t kDepth = 1, auto kConfig = 0>
using TSCM = TQueBind<kFrom, TPosition::TSCM, kDepth, kConfig>;

template <TPosition kPosition = TPosition::VECCALC>
struct TBuf {
    template <class T>
    LocalTensor<T> Get() const {
        return {whole, kPosition, 0, whole.end};
    }
    template <class T>
    LocalTensor<T> Get(uint32_t count) const {
        return GetWithOffset<T>(count, 0);
    }
    template <class T>
    LocalTensor<T> GetWithOffset(uint32_t count, uint32_t byte_offset) const {
        return {whole, kPosition, byte_offset,
                whole.offset + byte_offset + count * int64_t{sizeof(T)}};
    }

    // It can stand in for a queue, and then sets no flags.
    template <class T>
    LocalTensor<T> AllocTensor() const {
        return Get<T>();
    }
    template <class T>
    LocalTensor<T> DeQue() const {
        return Get<T>();
    }
    void EnQue(const emu::Local&) const {}
    void FreeTensor(const emu::Local&) const {}

    emu::Local whole{MemoryAt(kPosition), emu::Type::kU8, 0, 0};
};

template <TPosition kPosition, uint32_t kBuffers = 4>
class TBufPool : public emu::Pool {
    using Site = emu::Site;

  public:
    TBufPool(Site at = Site()) : Pool{{MemoryAt(kPosition), emu::Type::kU8, 0, 0}}, made_at_(at) {}
    ~TBufPool() { Reset(made_at_); }

    bool InitBuffer(emu::Queue& queue, int64_t buffers, uint32_t bytes, Site at = Site()) {
        emu::init_queue(queue, this, buffers, bytes, at);
        return true;
    }
    template <TPosition kOther>
    bool InitBuffer(TBuf<kOther>& buffer, uint32_t bytes, Site at = Site()) {
        emu::allocate(*this, buffer.whole, bytes, at);
        return true;
    }
    bool InitBufPool(Pool& pool, uint32_t bytes, Site at = Site()) {
        emu::allocate(*this, pool.range, bytes, at);
        return true;
    }
    bool InitBufPool(Pool& pool, uint32_t bytes, const Pool& shared, Site at = Site()) {
        Pool all{shared.range};
        emu::allocate(all, pool.range, bytes, at);
        return true;
    }
    void Reset(Site at = Site()) { emu::reset_pool(*this, at); }

  private:
    Site made_at_;
};

class TPipe {
    using Site = emu::Site;

  public:
    TPipe(Site at = Site()) { Init(at); }
    ~TPipe() {
        if (!destroyed_) emu::close_pipe(opened_at_);
    }
    void Init(Site at = Site()) {
        opened_at_ = at;
        destroyed_ = false;
        emu::open_pipe(this, at);
    }
    void Reset(Site at = Site()) { emu::reset_pipe(at); }
    void Destroy(Site at = Site()) {
        destroyed_ = true;
        emu::close_pipe(at);
    }

    bool InitBuffer(emu::Queue& queue, int64_t buffers, uint32_t bytes, Site at = Site()) {
        emu::init_queue(queue, nullptr, buffers, bytes, at);
        return true;
    }
    template <TPosition kPosition>
    bool InitBuffer(TBuf<kPosition>& buffer, uint32_t bytes, Site at = Site()) {
        emu::allocate(buffer.whole, bytes, at);
        return true;
    }
    bool InitBufPool(emu::Pool& pool, uint32_t bytes, Site at = Site()) {
        emu::allocate(pool.range, bytes, at);
        return true;
    }
    bool InitBufPool(emu::Pool& pool, uint32_t bytes, const emu::Pool& shared, Site at = Site()) {
        emu::Pool all{shared.range};
        emu::allocate(all, pool.range, bytes, at);
        return true;
    }

    template <HardEvent kEvent>
    TEventID AllocEventID(Site at = Site()) {
        return emu::free_event_id(kEvent, true, at);
    }
    template <HardEvent kEvent>
    void ReleaseEventID(TEventID id, Site at = Site()) {
        emu::release_event_id(kEvent, id, at);
    }
    template <HardEvent kEvent>
    TEventID FetchEventID(Site at = Site()) {
        return FetchEventID(kEvent, at);
    }
    TEventID FetchEventID(HardEvent event, Site at = Site()) {
        return emu::free_event_id(event, false, at);
    }

  private:
    Site opened_at_;
    bool destroyed_;
};

}  // namespace AscendC

inline AscendC::TPipe* GetTPipePtr(emu::Site at = emu::Site()) {
    return static_cast<AscendC::TPipe*>(emu::current_pipe(at));
}
