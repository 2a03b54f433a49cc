#pragma once

#include <filesystem>
#include <functional>

#include "base/progress.h"
#include "tune/tune_log.h"

namespace strop::tune {

struct SearchRequest {
  std::vector<cpu::Matmul> matmuls;
  std::optional<std::string> config;  ///< a file of candidates; none: they are generated
  double budget_seconds = 60;         ///< for all the matmuls, over all resumptions
  int threads = 0;                    ///< 0: default_threads()
  std::filesystem::path folder;
  const cpu::Kernels* kernels = nullptr;  ///< null: the table in use
  Progress progress;
  std::function<void()> on_resume;
  Device device = Device::kCpu;
};

/// Chooses a schedule for each matmul, or goes on with the same search if the folder holds it unfinished.
SearchLog search(const SearchRequest& request);

}  // namespace strop::tune
