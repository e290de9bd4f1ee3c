// Runs a launch's cores as coroutines: each goes on until it ends or waits for another.
#include <memory>

#include "coroutine.h"
#include "error.h"
#include "machine.h"

namespace emu {

thread_local Core* running_core = nullptr;

namespace {

constexpr int64_t kMaxBlocks = 65535;

// What one <<<...>>> runs on a core.
struct Body {
    void (*kernel)(void*);
    void* closure;
};

// The launcher of the vector cores' binary. It runs beside that of the cube cores and stops at each
// launch, which gives us the vector cores' code with its arguments.
class VectorLauncher {
  public:
    explicit VectorLauncher(std::function<void()> call) : coroutine_(std::move(call)) {}

    Body next(const Site& at) {
        if (!go_on()) fail(at, "this launch is compiled for one kind of core only");
        return offered_;
    }
    void finish() {
        while (go_on()) continue;
    }
    bool is_running() const { return is_running_; }
    void offer(Body body) {
        offered_ = body;
        coroutine_.yield();
    }

  private:
    bool go_on() {
        is_running_ = true;
        const bool has_more = coroutine_.resume();
        is_running_ = false;
        return has_more;
    }

    Coroutine coroutine_;
    Body offered_{};
    bool is_running_ = false;
};

struct Task {
    Task(Launch& launch, int index, const Body* bodies)
        : core(launch, index), coroutine([this, bodies] {
              const Body& body = bodies[core.is_vector()];
              body.kernel(body.closure);
              core.check_exit();
          }) {}

    Core core;
    Coroutine coroutine;
    int awaited_flag = -1;
    Site waits_at;
};

// Thrown on the first core when the kernel turns out to have no cube cores.
struct Restart {};

class Scheduler {
  public:
    Scheduler(Launch& launch, Body cube, Body vector) : launch_(launch), bodies_{cube, vector} {}

    void run();
    void block(int id, const Site& at);
    void declare(KernelMetaType type);
    void infer_mixed();

  private:
    int core_count() const { return launch_.blocks * launch_.cores_per_block(); }
    bool can_go_on(const Task& task) const {
        return launch_.cross_core->is_raised(task.core.index, task.awaited_flag);
    }
    void set_type(KernelMetaType type);
    void resume(std::unique_ptr<Task> task);
    void drop_idle_vector_cores();

    Launch& launch_;
    const Body bodies_[2];
    enum { kAssumed, kInferred, kDeclared } type_is_ = kAssumed;
    int started_ = 0;
    Task* running_ = nullptr;
    std::vector<std::unique_ptr<Task>> waiting_;
};

thread_local Session* session = nullptr;
thread_local Scheduler* scheduler = nullptr;
thread_local VectorLauncher* vector_launcher = nullptr;

// Waiting cores go before new ones start, so that few hold memory at a time. The first core tells
// the kernel's type, which settles how many there are.
void Scheduler::run() {
    scheduler = this;
    while (started_ < core_count() || !waiting_.empty()) {
        const auto ready = std::find_if(waiting_.begin(), waiting_.end(),
                                        [&](const auto& task) { return can_go_on(*task); });
        if (ready != waiting_.end()) {
            std::unique_ptr<Task> task = std::move(*ready);
            waiting_.erase(ready);
            resume(std::move(task));
        } else if (started_ < core_count()) {
            resume(std::make_unique<Task>(launch_, started_++, bodies_));
        } else {
            const Task& stuck = *waiting_.front();
            fail(stuck.waits_at,
                 "this wait can never end: cross-core flag %d is not set by all the cores that "
                 "have to (on %s)",
                 stuck.awaited_flag, launch_.describe_core(stuck.core.index).c_str());
        }
    }
    if (launch_.cross_core) launch_.cross_core->check_exit();
    if (type_is_ == kInferred && launch_.session.trace) drop_idle_vector_cores();
}

void Scheduler::resume(std::unique_ptr<Task> task) {
    Core& core = task->core;
    task->awaited_flag = -1;
    running_ = task.get();
    running_core = &core;
    try {
        task->coroutine.resume();
        running_core = nullptr;
    } catch (const Restart&) {
        running_core = nullptr;
        started_ = 0;
        return;
    } catch (const KernelError& error) {
        const bool is_guess = type_is_ == kInferred && core.is_vector();
        throw KernelError{format("%s (on %s%s)", error.message.c_str(),
                                 launch_.describe_core(core.index).c_str(),
                                 is_guess ? "; the kernel declares no type" : "")};
    }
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
    running_->coroutine.yield();
}

void Scheduler::declare(KernelMetaType type) {
    if (type_is_ == kDeclared || started_ > 1) return;
    type_is_ = kDeclared;
    set_type(type);
    if (launch_.cube_cores == 0) throw Restart();
}

void Scheduler::infer_mixed() {
    if (type_is_ != kAssumed || started_ > 1) return;
    type_is_ = kInferred;
    set_type(KERNEL_TYPE_MIX_AIC_1_2);
}

void Scheduler::set_type(KernelMetaType type) {
    const bool has_cube = type != KERNEL_TYPE_AIV_ONLY && type != KERNEL_TYPE_MIX_AIV_1_0;
    launch_.cube_cores = has_cube;
    launch_.vector_cores = has_cube ? std::max(type - KERNEL_TYPE_MIX_AIC_1_0, 0) : 1;
    launch_.cross_core.reset();
    if (type != KERNEL_TYPE_AIV_ONLY && type != KERNEL_TYPE_AIC_ONLY)
        launch_.cross_core.emplace(launch_.blocks, launch_.cube_cores, launch_.vector_cores);
}

// bisheng infers the type from the instructions in each half, so an empty half is not started.
void Scheduler::drop_idle_vector_cores() {
    std::vector<timing::Program>& programs = launch_.session.trace->launches.back().programs;
    const auto is_vector = [](const timing::Program& program) { return program.vector_core >= 0; };
    for (const timing::Program& program : programs) {
        if (!is_vector(program)) continue;
        for (const timing::Instruction& instruction : program.instructions) {
            if (instruction.op != timing::Op::kBarrier) return;
        }
    }
    programs.erase(std::remove_if(programs.begin(), programs.end(), is_vector), programs.end());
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

void declare_kernel(KernelMetaType type, const Site& at) {
    this_core();
    if (type > KERNEL_TYPE_MIX_AIC_1_2) fail(at, "a cube core has at most two vector cores");
    scheduler->declare(type);
}

bool takes_vector_branch() {
    const bool is_vector = this_core().is_vector();
    scheduler->infer_mixed();
    return is_vector;
}

void run_blocks(int64_t blocks, void (*kernel)(void*), void* closure, const Site& at) {
    const Body body{kernel, closure};
    if (vector_launcher && vector_launcher->is_running()) return vector_launcher->offer(body);
    if (blocks < 1 || blocks > kMaxBlocks)
        fail(at, "a launch takes 1 to %ld blocks, not %ld", kMaxBlocks, blocks);
    if (session->trace) session->trace->launches.emplace_back();
    for (GlobalBuffer& buffer : session->buffers) {  // launches on a stream do not overlap
        if (session->checks && buffer.role != Role::kInput) buffer.log = GlobalLog(buffer.bytes);
    }
    Launch launch{*session, static_cast<int>(blocks), 1, 0, std::nullopt};
    Scheduler cores(launch, body, vector_launcher ? vector_launcher->next(at) : body);
    if (vector_launcher) cores.infer_mixed();
    cores.run();
}

// C's calling conventions let a launcher ignore the pointers it does not take.
int call_launcher(Session& current, void* const launchers[2], int64_t m) {
    using P = uint8_t*;
    P p[12] = {};
    if (current.buffers.size() > std::size(p))
        throw KernelError{"a launcher takes at most 12 buffers"};
    for (size_t i = 0; i < current.buffers.size(); ++i) p[i] = current.buffers[i].data;
    const auto call = [&](void* launcher) {
        return reinterpret_cast<int (*)(void*, int64_t, P, P, P, P, P, P, P, P, P, P, P, P)>(
            launcher)(nullptr, m, p[0], p[1], p[2], p[3], p[4], p[5], p[6], p[7], p[8], p[9], p[10],
                      p[11]);
    };
    std::optional<VectorLauncher> second;
    if (launchers[1]) second.emplace([&] { call(launchers[1]); });
    session = &current;
    running_core = nullptr;
    vector_launcher = second ? &*second : nullptr;
    const int status = call(launchers[0]);
    if (second) second->finish();
    return status;
}

}  // namespace emu
