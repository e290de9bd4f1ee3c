// A function on a stack of its own, which runs until it ends or yields.
#pragma once

#include <sys/mman.h>
#include <ucontext.h>

#include <exception>
#include <functional>
#include <new>
#include <utility>

namespace emu {

class Coroutine {
  public:
    explicit Coroutine(std::function<void()> body) : body_(std::move(body)) {
        stack_ = mmap(nullptr, kStackBytes, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0);
        if (stack_ == MAP_FAILED) throw std::bad_alloc();
        mprotect(stack_, kGuardBytes, PROT_NONE);  // so that an overflow crashes at its own line
        getcontext(&own_);
        own_.uc_stack.ss_sp = stack_;
        own_.uc_stack.ss_size = kStackBytes;
        own_.uc_link = &caller_;
        makecontext(&own_, enter, 0);
    }
    Coroutine(const Coroutine&) = delete;
    ~Coroutine() { munmap(stack_, kStackBytes); }

    // Returns whether it has more to do. Throws what the body threw.
    bool resume() {
        resumed_ = this;
        if (!has_ended_) swapcontext(&caller_, &own_);
        if (thrown_) std::rethrow_exception(thrown_);
        return !has_ended_;
    }
    void yield() { swapcontext(&own_, &caller_); }

  private:
    static constexpr size_t kStackBytes = 2 << 20, kGuardBytes = 1 << 16;

    static void enter() {
        Coroutine& self = *resumed_;
        try {
            self.body_();
        } catch (...) {
            self.thrown_ = std::current_exception();
        }
        self.has_ended_ = true;
    }

    static inline thread_local Coroutine* resumed_ = nullptr;
    std::function<void()> body_;
    void* stack_;
    ucontext_t own_, caller_;
    std::exception_ptr thrown_;
    bool has_ended_ = false;
};

}  // namespace emu
