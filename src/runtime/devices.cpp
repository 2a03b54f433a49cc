#include <array>

#include "base/error.h"
#include "cpu/device_row.h"
#include "cuda/device_row.h"
#include "program/backend.h"
#include "vulkan/device_row.h"

namespace strop {

std::span<const DeviceRow* const> device_rows() {
  static constexpr std::array kRows = {&cpu::kDeviceRow, &cuda::kDeviceRow, &vulkan::kDeviceRow};
  return kRows;
}

const DeviceRow& device_row(Device device) {
  for (const DeviceRow* row : device_rows()) {
    if (row->device == device) return *row;
  }
  fail("there is no device with the number {}", static_cast<int>(device));
}

const DeviceRow& device_row(std::string_view name) {
  for (const DeviceRow* row : device_rows()) {
    if (name == "auto" || name == row->name) return *row;
  }
  fail("unknown device \"{}\"; use auto, {}", name, device_names());
}

Device parse_device(std::string_view name) { return device_row(name).device; }

std::string device_names() {
  std::string names;
  for (const DeviceRow* row : device_rows()) {
    names += names.empty() ? "" : row == device_rows().back() ? " or " : ", ";
    names += row->name;
  }
  return names;
}

std::unique_ptr<Backend> make_backend(const DeviceRow& device, const Graph& graph,
                                      std::span<const MatrixSource> sources, const LoadOptions& options,
                                      const Poll& poll) {
  if (const auto reason = device.unavailable_reason()) fail("the device {} cannot be used: {}", device.name, *reason);
  return device.make_backend(graph, sources, options, poll);
}

void matmul(MatrixView<const float> a, MatrixView<const float> b, MatrixView<float> out, Device device,
            const Poll& poll) {
  device_row(device).matmul(a, b, out, poll);
}

}  // namespace strop
