#include "crash.h"

#include <execinfo.h>
#include <ucontext.h>

#include <csetjmp>
#include <csignal>
#include <cstdint>
#include <memory>
#include <mutex>

namespace emu {
namespace {

constexpr int kCrashSignals[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGABRT};
constexpr size_t kSignalStackBytes = 1 << 18;

struct Guard {
    sigjmp_buf exit;
    Crash crash;
};

thread_local Guard* guard = nullptr;
struct sigaction earlier_actions[NSIG];
std::mutex actions_mutex;
int guards = 0;

#ifdef __x86_64__
// A card does not trap, and the vendor ships kernels that divide by zero and drop the result. This
// steps over the division with what aarch64 gives: 0, and the dividend as the remainder.
bool skip_division(ucontext_t& context) {
    greg_t* registers = context.uc_mcontext.gregs;
    const uint8_t* code = reinterpret_cast<const uint8_t*>(registers[REG_RIP]);
    code += *code == 0x66;           // 16 bits
    code += (*code & 0xf0) == 0x40;  // REX
    if ((code[0] & 0xfe) != 0xf6) return false;
    const int mode = code[1] >> 6, operand = code[1] & 7;
    const bool has_index = mode != 3 && operand == 4;
    const bool has_no_base = mode == 0 && (has_index ? code[2] & 7 : operand) == 5;
    const int displacement = mode == 1 ? 1 : mode == 2 || has_no_base ? 4 : 0;
    const bool is_bytes = code[0] == 0xf6;  // then AH is the remainder
    if (!is_bytes) registers[REG_RDX] = registers[REG_RAX];
    registers[REG_RAX] = is_bytes ? (registers[REG_RAX] & 0xff) << 8 : 0;
    registers[REG_RIP] = reinterpret_cast<greg_t>(code + 2 + has_index + displacement);
    return true;
}
#else
bool skip_division(ucontext_t&) { return false; }
#endif

void on_signal(int signal, siginfo_t* info, void* context) {
    if (!guard) {  // another thread's
        sigaction(signal, &earlier_actions[signal], nullptr);
        if (info->si_code <= 0) raise(signal);  // a fault comes again by itself
        return;
    }
    if (signal == SIGFPE && skip_division(*static_cast<ucontext_t*>(context))) return;
    Crash& crash = guard->crash;
    crash.signal = signal;
    crash.frame_count = backtrace(crash.frames, Crash::kMostFrames);
    // After this handler and the system's frame comes the fault. The rest are return addresses.
    for (int i = 3; i < crash.frame_count; ++i)
        crash.frames[i] = static_cast<char*>(crash.frames[i]) - 1;
    siglongjmp(guard->exit, 1);
}

// The handlers are ours only while a kernel runs, since the process may be a server.
class Handlers {
  public:
    explicit Handlers(Guard& own) {
        const stack_t stack{stack_.get(), 0, kSignalStackBytes};
        sigaltstack(&stack, &earlier_stack_);
        guard = &own;
        struct sigaction action {};
        action.sa_sigaction = on_signal;
        action.sa_flags = SA_SIGINFO | SA_ONSTACK;
        const std::lock_guard lock(actions_mutex);
        if (guards++) return;
        for (const int signal : kCrashSignals) sigaction(signal, &action, &earlier_actions[signal]);
    }
    ~Handlers() {
        guard = nullptr;
        sigaltstack(&earlier_stack_, nullptr);
        const std::lock_guard lock(actions_mutex);
        if (--guards) return;
        for (const int signal : kCrashSignals) sigaction(signal, &earlier_actions[signal], nullptr);
    }

  private:
    const std::unique_ptr<char[]> stack_{new char[kSignalStackBytes]};
    stack_t earlier_stack_;
};

}  // namespace

Crash guarded(const std::function<void()>& work) {
    Guard own;
    const Handlers handlers(own);
    if (sigsetjmp(own.exit, 1) == 0) work();
    return own.crash;
}

}  // namespace emu
