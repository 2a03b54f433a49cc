#include "vulkan/pipelines.h"

#include "base/error.h"
#include "vulkan/specialize.h"

namespace strop::vulkan {
namespace {

// The specialisation constants of shaders/kernel.glsl.
constexpr std::uint32_t kThreadsId = 0;
constexpr std::uint32_t kChecksLoopsId = 1;
constexpr std::uint32_t kFirstOwnId = 2;
constexpr std::uint32_t kWorkgroupSizeId = 100;

}  // namespace

Pipelines::Pipelines(const LogicalDevice& device) : device_(device) {
  const VkDescriptorSetLayoutBinding binding{.descriptorType = VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER_DYNAMIC,
                                             .descriptorCount = 1,
                                             .stageFlags = VK_SHADER_STAGE_COMPUTE_BIT};
  const VkDescriptorSetLayoutCreateInfo set{
      .sType = VK_STRUCTURE_TYPE_DESCRIPTOR_SET_LAYOUT_CREATE_INFO, .bindingCount = 1, .pBindings = &binding};
  device.check(device.vk.CreateDescriptorSetLayout(device.handle, &set, nullptr, &arguments_layout),
               "lay out arguments");
  const VkPushConstantRange range{.stageFlags = VK_SHADER_STAGE_COMPUTE_BIT, .size = sizeof(PushConstants)};
  const VkPipelineLayoutCreateInfo request{.sType = VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO,
                                           .setLayoutCount = 1,
                                           .pSetLayouts = &arguments_layout,
                                           .pushConstantRangeCount = 1,
                                           .pPushConstantRanges = &range};
  device.check(device.vk.CreatePipelineLayout(device.handle, &request, nullptr, &layout), "lay out arguments");
}

VkPipeline Pipelines::find(const Kernel& kernel) {
  const std::lock_guard lock(mutex_);
  VkPipeline& pipeline = compiled_[{kernel.shader, kernel.constants, kernel.threads}];
  if (pipeline == VK_NULL_HANDLE) pipeline = compile(kernel);
  return pipeline;
}

VkPipeline Pipelines::compile(const Kernel& kernel) const {
  device_.require_usable();
  const std::string action = fmt::format("compile the shader {}", kernel.shader->name);
  std::map<std::uint32_t, int> values{{kThreadsId, kernel.threads},
                                      {kWorkgroupSizeId, kernel.threads},
                                      {kChecksLoopsId, device_.adapter.is_software()}};
  for (std::uint32_t i = 0; i < kernel.constants.size(); ++i) values[kFirstOwnId + i] = kernel.constants[i];
  const std::vector<std::uint32_t> spirv = specialize(kernel.shader->spirv, values);
  Owned<VkShaderModule> module(device_.handle, device_.vk.DestroyShaderModule);
  const VkShaderModuleCreateInfo code{.sType = VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO,
                                      .codeSize = sizeof(std::uint32_t) * spirv.size(),
                                      .pCode = spirv.data()};
  device_.check(device_.vk.CreateShaderModule(device_.handle, &code, nullptr, &module.handle), action);
  const VkComputePipelineCreateInfo request{.sType = VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
                                            .stage = {.sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                                                      .stage = VK_SHADER_STAGE_COMPUTE_BIT,
                                                      .module = module.handle,
                                                      .pName = "main"},
                                            .layout = layout};
  VkPipeline pipeline = VK_NULL_HANDLE;
  device_.check(device_.vk.CreateComputePipelines(device_.handle, VK_NULL_HANDLE, 1, &request, nullptr, &pipeline),
                action);
  return pipeline;
}

}  // namespace strop::vulkan
