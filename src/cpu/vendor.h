#pragma once

#include <functional>
#include <optional>
#include <string>

#include "cpu/gemm.h"

namespace strop::tune {

/// Another library's fp32 GEMM.
struct Vendor {
  std::string path;
  std::optional<std::string> version;
  /// False if it has no call that sets its threads, so that only the usual environment variables asked for them.
  bool threads_set = false;
  std::function<void(const cpu::Gemm&)> multiply;
};

/// Loads a CBLAS library for the rest of the process and gives it `threads`. Without a path it tries the system's,
/// and returns nothing if there is none.
std::optional<Vendor> load_vendor(const std::optional<std::string>& path, int threads);

/// Returns once every other thread of this process sleeps. A pool spins for a while after a call, which would slow
/// the next contender. It is an Error if that takes more than a few seconds.
void wait_for_idle_threads();

}  // namespace strop::tune
