#pragma once

#include <vector>

#include "gpu/runtime.h"
#include "gpu/tested_device.h"

namespace strop::gpu::test {

template <class T>
DeviceMemory to_device(Stream& stream, const std::vector<T>& values) {
  DeviceMemory memory(stream.driver(), values.size() * sizeof(T), "a test's values");
  stream.upload(memory.data(), values.data(), memory.size());
  return memory;
}

template <class T>
std::vector<T> to_host(Stream& stream, const DeviceMemory& memory) {
  std::vector<T> values(memory.size() / sizeof(T));
  stream.download(values.data(), memory.data(), memory.size());
  stream.synchronize();
  return values;
}

}  // namespace strop::gpu::test
