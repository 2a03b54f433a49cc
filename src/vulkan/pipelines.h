#pragma once

#include <array>
#include <map>

#include "vulkan/device.h"
#include "vulkan/shaders.h"

namespace strop::vulkan {

/// A shader with its specialisation constants.
struct Kernel {
  static constexpr int kUsualThreads = 128;
  using Constants = std::array<int, 7>;

  const Shader* shader;
  Constants constants = {};  ///< those with the ids from 2 on
  int threads = kUsualThreads;
};

/// `Part` in shaders/kernel.glsl.
struct PushConstants {
  std::array<std::uint32_t, 3> first_group;
  int two = 2;
  VkDeviceAddress loop_fault;
};

/// Compiles each kernel when it is first asked for, and keeps it for as long as the process lasts. Drivers have caches
/// of their own on the disk. Threads may call it at once.
class Pipelines {
 public:
  explicit Pipelines(const LogicalDevice& device);

  VkPipeline find(const Kernel& kernel);

  VkDescriptorSetLayout arguments_layout = VK_NULL_HANDLE;
  VkPipelineLayout layout = VK_NULL_HANDLE;  ///< the same for all

 private:
  VkPipeline compile(const Kernel& kernel) const;

  const LogicalDevice& device_;
  std::mutex mutex_;
  std::map<std::tuple<const Shader*, Kernel::Constants, int>, VkPipeline> compiled_;
};

}  // namespace strop::vulkan
