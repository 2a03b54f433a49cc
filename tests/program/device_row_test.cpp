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
  EXPECT_TRUE(fails_with([] { parse_device("tpu"); }, {"\"tpu\"", "use auto, cpu or cuda"}));
}

TEST(DeviceRow, AModelIsRefusedBeforeItsWeightsArePacked) {
  Graph graph;
  graph.nodes = {{Slice{}, "slicing"}, {Attention{}, "attention"}};
  DeviceRow row = device_row(Device::kCpu);
  row.name = "toy";
  row.make_backend = nullptr;
  row.supports = [](const Node& node) { return !std::holds_alternative<Attention>(node.op); };
  const auto load = [&] { make_backend(row, graph, {}, {}, {}); };
  EXPECT_TRUE(fails_with(load, {"toy cannot run this model's attention", "Use the device cpu"}));
  row.unavailable_reason = [] { return std::optional<std::string>("it is unplugged"); };
  EXPECT_TRUE(fails_with(load, {"toy cannot be used: it is unplugged"}));
}

}  // namespace
}  // namespace strop
