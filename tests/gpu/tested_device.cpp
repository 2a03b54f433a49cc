#include "gpu/tested_device.h"

#include <cstdlib>

#include "base/error.h"

namespace strop {

const DeviceRow& tested_device() {
  const char* name = std::getenv("STROP_TEST_DEVICE");
  const DeviceRow& row = device_row(name != nullptr ? name : "cuda");
  if (row.gpu_driver == nullptr) fail("STROP_TEST_DEVICE names {}, which is no GPU", row.name);
  return row;
}

gpu::Driver& tested_driver() { return tested_device().gpu_driver(); }

}  // namespace strop
