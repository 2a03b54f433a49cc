#pragma once

#include <ucontext.h>

#include "cuda/stand_in/guarded.h"

namespace strop::cuda::stand_in {

/// A function with a stack of its own, which runs from `resume` until it calls `suspend`.
class Fibre {
 public:
  Fibre();

  /// Forgets where it was. The next `resume` calls `body`, which never returns.
  void restart(void (*body)());
  void resume();
  /// Returns to the caller of `resume`.
  static void suspend();

 private:
  static void enter();

  Guarded stack_;
  void (*body_)() = nullptr;
#ifdef __x86_64__
  using Context = void*;
#else
  using Context = ucontext_t;
#endif
  static void swap(Context& from, Context& to);
  Context own_{}, caller_{};
};

}  // namespace strop::cuda::stand_in
