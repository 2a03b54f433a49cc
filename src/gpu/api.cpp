#include "gpu/api.h"

#include <map>
#include <mutex>

#include "base/error.h"
#include "gpu/start_check.h"

namespace strop::gpu {
namespace {

struct OpenedGpu {
  std::unique_ptr<Driver> driver;
  std::optional<std::string> failure;
};

const OpenedGpu& opened_gpu(const Api& api) {
  static std::mutex mutex;
  // Never freed: other threads and other static objects may use a GPU while the process exits.
  static auto& gpus = *new std::map<const Api*, OpenedGpu>;
  const std::lock_guard lock(mutex);
  if (const auto found = gpus.find(&api); found != gpus.end()) return found->second;
  OpenedGpu gpu;
  try {
    gpu.driver = api.open();
    check_against_cpu(*gpu.driver);
  } catch (const Error& error) {
    gpu.failure = fmt::format("{}{}", error.what(), gpu.driver ? " (in the check at start-up)" : "");
  }
  return gpus[&api] = std::move(gpu);
}

}  // namespace

Driver& driver_of(const Api& api) {
  const OpenedGpu& gpu = opened_gpu(api);
  if (gpu.failure) fail("the device {} cannot be used: {}", api.name, *gpu.failure);
  return *gpu.driver;
}

std::optional<std::string> unavailable_reason(const Api& api) { return opened_gpu(api).failure; }

}  // namespace strop::gpu
