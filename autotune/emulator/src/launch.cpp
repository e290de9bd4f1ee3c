// Runs a launch's cores as coroutines: each goes on until it ends or waits for another.
#include <ucontext.h>

#include "error.h"
#include "machine.h"

namespace emu {

thread_local Core* running_core = nullptr;

namespace {

constexpr int64_t kMaxBlocks = 65535;
constexpr size_t kStackBytes = 1 << 20;

struct Task {
    Task(Launch& launch, int index) : core(launch, index) {}

    Core core;
    std::unique_ptr<char[]> stack{new char[kStackBytes]};
    ucontext_t context;
    int awaited_flag = -1;
    Site waits_at;
};

class Scheduler {
  public:
    Scheduler(Launch& launch, void (*kernel)(void*), void* closure)
        : launch_(launch), kernel_(kernel), closure_(closure) {}

    void run();
    void block(int id, const Site& at);

  private:
    static void enter();
    int core_count() const { return launch_.blocks * launch_.cores_per_block(); }
    void start(int index);
    bool can_go_on(const Task& task) const {
        return launch_.cross_core->is_raised(task.core.index, task.awaited_flag);
    }
    void resume(std::unique_ptr<Task> task);

    Launch& launch_;
    void (*kernel_)(void*);
    void* closure_;
    ucontext_t context_;
    Task* running_ = nullptr;
    std::vector<std::unique_ptr<Task>> waiting_;
    std::optional<KernelError> error_;
};

thread_local Session* session = nullptr;
thread_local Scheduler* scheduler = nullptr;

// Waiting cores go before new ones start, so that few hold memory at a time. The first core's
// first statement declares the kernel's type, which settles how many there are.
void Scheduler::run() {
    scheduler = this;
    for (int started = 0; started < core_count() || !waiting_.empty();) {
        const auto ready = std::find_if(waiting_.begin(), waiting_.end(),
                                        [&](const auto& task) { return can_go_on(*task); });
        if (ready != waiting_.end()) {
            std::unique_ptr<Task> task = std::move(*ready);
            waiting_.erase(ready);
            resume(std::move(task));
        } else if (started < core_count()) {
            start(started++);
        } else {
            const Task& stuck = *waiting_.front();
            fail(stuck.waits_at,
                 "this wait can never end: cross-core flag %d is not set by all the cores that "
                 "have to (on %s)",
                 stuck.awaited_flag, launch_.describe_core(stuck.core.index).c_str());
        }
    }
    if (launch_.cross_core) launch_.cross_core->check_exit();
}

void Scheduler::start(int index) {
    auto task = std::make_unique<Task>(launch_, index);
    getcontext(&task->context);
    task->context.uc_stack.ss_sp = task->stack.get();
    task->context.uc_stack.ss_size = kStackBytes;
    task->context.uc_link = &context_;
    makecontext(&task->context, enter, 0);
    resume(std::move(task));
}

// An exception cannot leave a coroutine, so it is handed to resume().
void Scheduler::enter() {
    try {
        scheduler->kernel_(scheduler->closure_);
        this_core().check_exit();
    } catch (const KernelError& error) {
        scheduler->error_ = error;
    } catch (const std::bad_alloc&) {
        scheduler->error_ = KernelError{"the emulator ran out of memory"};
    }
}

void Scheduler::resume(std::unique_ptr<Task> task) {
    task->awaited_flag = -1;
    running_ = task.get();
    running_core = &task->core;
    swapcontext(&context_, &task->context);
    running_core = nullptr;

    Core& core = task->core;
    if (error_)
        throw KernelError{error_->message + " (on " + launch_.describe_core(core.index) + ")"};
    if (task->awaited_flag >= 0) return waiting_.push_back(std::move(task));
    if (timing::Trace* trace = launch_.session.trace) {
        std::vector<timing::Program>& programs = trace->launches.back().programs;
        programs.resize(core_count());
        programs[core.index] = std::move(core.program);
    }
}

void Scheduler::block(int id, const Site& at) {
    running_->awaited_flag = id;
    running_->waits_at = at;
    swapcontext(&running_->context, &context_);
}

}  // namespace

std::string Launch::describe_core(int index) const {
    const int block = index / cores_per_block(),
              vector_index = index % cores_per_block() - cube_cores;
    if (vector_index < 0) return format("the cube core of block %d", block);
    return format("vector core %d of block %d", vector_index, block);
}

Session& current_session() { return *session; }

void fail_on_host() { throw KernelError{"device code is called outside a <<<...>>> launch"}; }

void block_on_flag(int id, const Site& at) { scheduler->block(id, at); }

void declare_kernel(KernelMetaType type, const Site&) {
    Launch& launch = this_core().launch;
    if (type == KERNEL_TYPE_AIC_ONLY || launch.cross_core) return;
    launch.vector_cores = type - KERNEL_TYPE_MIX_AIC_1_0;
    launch.cross_core.emplace(launch.blocks, launch.cube_cores, launch.vector_cores);
}

void run_blocks(int64_t blocks, void (*kernel)(void*), void* closure, const Site& at) {
    if (blocks < 1 || blocks > kMaxBlocks)
        fail(at, "a launch takes 1 to %ld blocks, not %ld", kMaxBlocks, blocks);
    if (session->trace) session->trace->launches.emplace_back();
    for (GlobalBuffer& buffer : session->buffers) {  // launches on a stream do not overlap
        if (session->checks && buffer.role != Role::kInput) buffer.log = GlobalLog(buffer.bytes);
    }
    Launch launch{*session, static_cast<int>(blocks), 1, 0, std::nullopt};
    Scheduler(launch, kernel, closure).run();
}

// C's calling conventions let a launcher ignore the pointers it does not take.
int call_launcher(Session& current, void* launcher, int64_t m) {
    using P = uint8_t*;
    P p[12] = {};
    if (current.buffers.size() > std::size(p))
        throw KernelError{"a launcher takes at most 12 buffers"};
    for (size_t i = 0; i < current.buffers.size(); ++i) p[i] = current.buffers[i].data;
    session = &current;
    const auto call =
        reinterpret_cast<int (*)(void*, int64_t, P, P, P, P, P, P, P, P, P, P, P, P)>(launcher);
    return call(nullptr, m, p[0], p[1], p[2], p[3], p[4], p[5], p[6], p[7], p[8], p[9], p[10],
                p[11]);
}

}  // namespace emu
