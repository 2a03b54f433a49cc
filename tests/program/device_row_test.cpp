#include "program/device_row.h"

#include "program/backend.h"
#include "strop/model.h"
#include "support/testing.h"

namespace strop {
namespace {

TEST(DeviceRow, IsFoundByNameAndByNumber) {
  for (const DeviceRow* row : device_rows()) {
    EXPECT_EQ(&device_row(row->name), row);
    EXPECT_EQ(&device_row(row->device), row);
  }
  EXPECT_EQ(parse_device("auto"), Device::kCpu);
  EXPECT_TRUE(fails_with([] { parse_device("tpu"); }, {"\"tpu\"", "use auto, cpu, cuda or vulkan"}));
}

TEST(DeviceRow, AModelIsRefusedBeforeItsWeightsArePacked) {
  DeviceRow row = device_row(Device::kCpu);
  row.name = "toy";
  row.make_backend = nullptr;
  row.unavailable_reason = [] { return std::optional<std::string>("it is unplugged"); };
  EXPECT_TRUE(fails_with([&] { make_backend(row, {}, {}, {}, {}); }, {"toy cannot be used: it is unplugged"}));
}

}  // namespace
}  // namespace strop
