#include "cuda/stand_in/fibre.h"

#include <sanitizer/asan_interface.h>

#ifdef __x86_64__
// swapcontext makes a system call, and a tiny model switches millions of times.
extern "C" void strop_swap_stacks(void** from, void* to);
asm(R"(
  .pushsection .text
  .globl strop_swap_stacks
  .hidden strop_swap_stacks
  .type strop_swap_stacks, @function
strop_swap_stacks:
  .irp saved, rbx, rbp, r12, r13, r14, r15
  push %\saved
  .endr
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  .irp saved, r15, r14, r13, r12, rbp, rbx
  pop %\saved
  .endr
  ret
  .popsection
)");
#endif

namespace strop::cuda::stand_in {
namespace {

constexpr std::size_t kStackBytes = 256 << 10;

Fibre* running_fibre = nullptr;

// AddressSanitizer has to be told which stack is in use.
#ifdef __SANITIZE_ADDRESS__
const void* caller_stack = nullptr;
std::size_t caller_stack_bytes = 0;
void* caller_frames = nullptr;
void leaving_caller(const Guarded& stack) {
  __sanitizer_start_switch_fiber(&caller_frames, stack.data(), stack.size());
}
void back_in_caller() { __sanitizer_finish_switch_fiber(caller_frames, nullptr, nullptr); }
void leaving_fibre(void** frames) { __sanitizer_start_switch_fiber(frames, caller_stack, caller_stack_bytes); }
void back_in_fibre(void* frames) { __sanitizer_finish_switch_fiber(frames, &caller_stack, &caller_stack_bytes); }
#else
void leaving_caller(const Guarded&) {}
void back_in_caller() {}
void leaving_fibre(void**) {}
void back_in_fibre(void*) {}
#endif

// Stacks whose tops shared their cache sets would evict each other.
std::size_t next_stack_bytes() {
  static std::size_t count = 0;
  return kStackBytes + ++count * 320 % 4096;
}

}  // namespace

Fibre::Fibre() : stack_(next_stack_bytes(), 4096) {}

#ifdef __x86_64__
void Fibre::swap(Context& from, Context& to) { strop_swap_stacks(&from, to); }
#else
void Fibre::swap(Context& from, Context& to) { ::swapcontext(&from, &to); }
#endif

void Fibre::restart(void (*body)()) {
  body_ = body;
  ASAN_UNPOISON_MEMORY_REGION(stack_.data(), stack_.size());
#ifdef __x86_64__
  // Six registers, the address to return to, and an empty return address that aligns the stack as a call would.
  void** const frame = reinterpret_cast<void**>(stack_.data() + stack_.size()) - 8;
  for (int i = 0; i < 8; ++i) frame[i] = i == 6 ? reinterpret_cast<void*>(enter) : nullptr;
  own_ = frame;
#else
  ::getcontext(&own_);
  own_.uc_stack.ss_sp = stack_.data();
  own_.uc_stack.ss_size = stack_.size();
  ::makecontext(&own_, enter, 0);
#endif
}

void Fibre::enter() {
  back_in_fibre(nullptr);
  running_fibre->body_();
}

void Fibre::resume() {
  running_fibre = this;
  leaving_caller(stack_);
  swap(caller_, own_);
  back_in_caller();
}

void Fibre::suspend() {
  void* frames = nullptr;
  leaving_fibre(&frames);
  swap(running_fibre->own_, running_fibre->caller_);
  back_in_fibre(frames);
}

}  // namespace strop::cuda::stand_in
