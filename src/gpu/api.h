#pragma once

#include <memory>
#include <optional>
#include <string>

#include "gpu/driver.h"

namespace strop::gpu {

/// One way to reach a GPU. Each GPU back end has one constant of this type.
struct Api {
  Device device;
  const char* name;         ///< as in --device
  const char* tuning_file;  ///< its name
  /// Is called once at most. The Error's message is the reason why there is no usable GPU.
  std::unique_ptr<Driver> (*open)();
};

/// The first call opens the GPU and compares a few kernels with the CPU. The driver then lasts as long as the process.
/// Throws Error with the reason if there is no usable GPU.
Driver& driver_of(const Api& api);

/// Why no GPU can be used, or nothing if one can. Does not throw.
std::optional<std::string> unavailable_reason(const Api& api);

}  // namespace strop::gpu
