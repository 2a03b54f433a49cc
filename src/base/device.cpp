#include "strop/device.h"

#include "base/error.h"

namespace strop {

Device parse_device(std::string_view name) {
  if (name == "cuda") return Device::kCuda;
  if (name != "auto" && name != "cpu") fail("unknown device \"{}\"; use auto, cpu or cuda", name);
  return Device::kCpu;
}

}  // namespace strop
