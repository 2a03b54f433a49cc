// Stands in front of Vulkan's loader, through STROP_VULKAN_LOADER, and makes lavapipe behave as other devices do.
// VULKAN_QUIRK chooses how. Where a real driver would misbehave, this ends the process.
#define VK_NO_PROTOTYPES
#include <dlfcn.h>
#include <vulkan/vulkan_core.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <set>
#include <string_view>
#include <vector>

namespace {

bool has_quirk(std::string_view name) {
  const char* quirk = std::getenv("VULKAN_QUIRK");
  return quirk != nullptr && name == quirk;
}

void note(const char* call) {
  std::puts(call);
  std::fflush(stdout);
}

void require(bool condition, const char* rule) {
  if (condition) return;
  std::fprintf(stderr, "broken rule: %s\n", rule);
  std::abort();
}

std::map<std::string_view, PFN_vkVoidFunction> real_functions;
#define REAL(name) reinterpret_cast<PFN_vk##name>(real_functions.at("vk" #name))

// Each is lavapipe under another name. A physical device's handle is the address of one.
struct Disguise {
  const char* name;
  VkPhysicalDeviceType type;
};
Disguise disguises[] = {{"Toy Software", VK_PHYSICAL_DEVICE_TYPE_CPU},
                        {"Toy Integrated", VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU},
                        {"Toy Discrete", VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU}};
VkPhysicalDevice lavapipe;
bool lists_portable_devices;

const Disguise& disguise_of(VkPhysicalDevice device) { return *reinterpret_cast<const Disguise*>(device); }
bool is_software(VkPhysicalDevice device) { return disguise_of(device).type == VK_PHYSICAL_DEVICE_TYPE_CPU; }

template <class Item>
VkResult give_list(const std::vector<Item>& items, std::uint32_t* count, Item* out) {
  if (out != nullptr) std::ranges::copy(items, out);
  *count = items.size();
  return VK_SUCCESS;
}

VkResult CreateInstance(const VkInstanceCreateInfo* request, const VkAllocationCallbacks* hooks, VkInstance* instance) {
  lists_portable_devices = (request->flags & VK_INSTANCE_CREATE_ENUMERATE_PORTABILITY_BIT_KHR) != 0;
  return REAL(CreateInstance)(request, hooks, instance);
}

VkResult EnumeratePhysicalDevices(VkInstance instance, std::uint32_t* count, VkPhysicalDevice* out) {
  std::uint32_t one = 1;
  REAL(EnumeratePhysicalDevices)(instance, &one, &lavapipe);
  std::vector<VkPhysicalDevice> devices;
  for (Disguise& disguise : disguises) devices.push_back(reinterpret_cast<VkPhysicalDevice>(&disguise));
  if (has_quirk("no_devices") || (has_quirk("portable") && !lists_portable_devices)) devices.clear();
  return give_list(devices, count, out);
}

constexpr std::uint32_t kSmallGrid = 2;

void GetPhysicalDeviceProperties(VkPhysicalDevice device, VkPhysicalDeviceProperties* properties) {
  REAL(GetPhysicalDeviceProperties)(lavapipe, properties);
  std::snprintf(properties->deviceName, sizeof properties->deviceName, "%s", disguise_of(device).name);
  properties->deviceType = disguise_of(device).type;
  if (has_quirk("old") && !is_software(device)) properties->apiVersion = VK_API_VERSION_1_1;
  if (has_quirk("little_shared_memory")) properties->limits.maxComputeSharedMemorySize = 16 << 10;
  if (has_quirk("small_grid")) std::ranges::fill(properties->limits.maxComputeWorkGroupCount, kSmallGrid);
}

void GetPhysicalDeviceProperties2(VkPhysicalDevice /*device*/, VkPhysicalDeviceProperties2* properties) {
  REAL(GetPhysicalDeviceProperties2)(lavapipe, properties);
}

void GetPhysicalDeviceFeatures2(VkPhysicalDevice device, VkPhysicalDeviceFeatures2* features) {
  REAL(GetPhysicalDeviceFeatures2)(lavapipe, features);
  if (has_quirk("no_int64") && !is_software(device)) features->features.shaderInt64 = VK_FALSE;
}

void GetPhysicalDeviceQueueFamilyProperties(VkPhysicalDevice /*device*/, std::uint32_t* count,
                                            VkQueueFamilyProperties* out) {
  REAL(GetPhysicalDeviceQueueFamilyProperties)(lavapipe, count, out);
}

constexpr std::string_view kPortabilitySubset = "VK_KHR_portability_subset";

VkResult EnumerateDeviceExtensionProperties(VkPhysicalDevice /*device*/, const char* /*layer*/, std::uint32_t* count,
                                            VkExtensionProperties* out) {
  std::vector<VkExtensionProperties> extensions;
  if (has_quirk("portable")) std::ranges::copy(kPortabilitySubset, extensions.emplace_back().extensionName);
  return give_list(extensions, count, out);
}

VkResult CreateDevice(VkPhysicalDevice /*device*/, const VkDeviceCreateInfo* request,
                      const VkAllocationCallbacks* hooks, VkDevice* opened) {
  require(request->enabledExtensionCount == (has_quirk("portable") ? 1U : 0U),
          "enable the portability subset, and no more");
  VkDeviceCreateInfo plain = *request;
  plain.enabledExtensionCount = 0;
  return REAL(CreateDevice)(lavapipe, &plain, hooks, opened);
}

// As on a discrete GPU: the host's memory, the GPU's, and a small window on that. All are lavapipe's one type.
constexpr std::uint32_t kUnmappableType = 1;
constexpr std::uint32_t kMemoryTypes = 3;
std::set<VkDeviceMemory> unmappable;

void GetPhysicalDeviceMemoryProperties2(VkPhysicalDevice /*device*/, VkPhysicalDeviceMemoryProperties2* answer) {
  constexpr VkFlags kMappable = VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
  constexpr VkFlags kLocal = VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT;
  const VkFlags flags[kMemoryTypes] = {kMappable | VK_MEMORY_PROPERTY_HOST_CACHED_BIT, kLocal, kLocal | kMappable};
  const VkDeviceSize mebibytes[kMemoryTypes] = {1024, has_quirk("small_heap") ? 100U : 1024U, 1};
  VkPhysicalDeviceMemoryProperties& all = answer->memoryProperties;
  all.memoryTypeCount = all.memoryHeapCount = kMemoryTypes;
  for (std::uint32_t i = 0; i < kMemoryTypes; ++i) {
    all.memoryTypes[i] = {.propertyFlags = flags[i], .heapIndex = i};
    all.memoryHeaps[i] = {.size = mebibytes[i] << 20, .flags = i == 0 ? 0U : VkFlags{VK_MEMORY_HEAP_DEVICE_LOCAL_BIT}};
  }
}

void GetBufferMemoryRequirements(VkDevice device, VkBuffer buffer, VkMemoryRequirements* needs) {
  REAL(GetBufferMemoryRequirements)(device, buffer, needs);
  needs->memoryTypeBits = (1U << kMemoryTypes) - 1;
}

VkResult AllocateMemory(VkDevice device, const VkMemoryAllocateInfo* request, const VkAllocationCallbacks* hooks,
                        VkDeviceMemory* memory) {
  if (has_quirk("memory_taken") && request->allocationSize > 100 << 20) return VK_ERROR_OUT_OF_DEVICE_MEMORY;
  VkMemoryAllocateInfo plain = *request;
  plain.memoryTypeIndex = 0;
  const VkResult result = REAL(AllocateMemory)(device, &plain, hooks, memory);
  unmappable.erase(*memory);
  if (request->memoryTypeIndex == kUnmappableType) unmappable.insert(*memory);
  return result;
}

VkResult MapMemory(VkDevice device, VkDeviceMemory memory, VkDeviceSize offset, VkDeviceSize size, VkFlags flags,
                   void** mapped) {
  require(!unmappable.contains(memory), "map only memory that the host can see");
  return REAL(MapMemory)(device, memory, offset, size, flags, mapped);
}

void CmdDispatch(VkCommandBuffer commands, std::uint32_t x, std::uint32_t y, std::uint32_t z) {
  require(!has_quirk("small_grid") || std::max({x, y, z}) <= kSmallGrid, "keep a grid within the device's limits");
  if (has_quirk("idle")) return note("dispatch");
  REAL(CmdDispatch)(commands, x, y, z);
}

void CmdPipelineBarrier(VkCommandBuffer commands, VkFlags earlier, VkFlags later, VkFlags flags, std::uint32_t count,
                        const VkMemoryBarrier* barriers, std::uint32_t /*buffer_count*/,
                        const VkBufferMemoryBarrier* /*buffers*/, std::uint32_t /*image_count*/,
                        const VkImageMemoryBarrier* /*images*/) {
  if (!has_quirk("no_barriers"))
    REAL(CmdPipelineBarrier)(commands, earlier, later, flags, count, barriers, 0, nullptr, 0, nullptr);
}

VkResult CreateFence(VkDevice device, const VkFenceCreateInfo* request, const VkAllocationCallbacks* hooks,
                     VkFence* fence) {
  VkFenceCreateInfo changed = *request;
  if (has_quirk("invalid_call")) changed.flags = 0x100;
  return REAL(CreateFence)(device, &changed, hooks, fence);
}

VkResult QueueSubmit(VkQueue queue, std::uint32_t count, const VkSubmitInfo* submissions, VkFence fence) {
  if (has_quirk("idle")) note("submission");
  return REAL(QueueSubmit)(queue, count, submissions, fence);
}

// It is reported once, as Vulkan allows.
VkResult WaitForFences(VkDevice device, std::uint32_t count, const VkFence* fences, VkBool32 all,
                       std::uint64_t timeout) {
  static int waits = 0;
  const VkResult result = REAL(WaitForFences)(device, count, fences, all, timeout);
  const char* lost_at = std::getenv("VULKAN_LOST_AT");
  return lost_at != nullptr && ++waits == std::atoi(lost_at) ? VK_ERROR_DEVICE_LOST : result;
}

PFN_vkVoidFunction GetDeviceProcAddr(VkDevice device, const char* name);

PFN_vkVoidFunction stand_in_for(std::string_view name, PFN_vkVoidFunction real) {
#define ROW(function) \
  { "vk" #function, reinterpret_cast<PFN_vkVoidFunction>(static_cast<PFN_vk##function>(function)) }
  static const std::map<std::string_view, PFN_vkVoidFunction> kStandIns = {ROW(AllocateMemory),
                                                                           ROW(CmdDispatch),
                                                                           ROW(CmdPipelineBarrier),
                                                                           ROW(CreateDevice),
                                                                           ROW(CreateFence),
                                                                           ROW(CreateInstance),
                                                                           ROW(EnumerateDeviceExtensionProperties),
                                                                           ROW(EnumeratePhysicalDevices),
                                                                           ROW(GetBufferMemoryRequirements),
                                                                           ROW(GetDeviceProcAddr),
                                                                           ROW(GetPhysicalDeviceFeatures2),
                                                                           ROW(GetPhysicalDeviceMemoryProperties2),
                                                                           ROW(GetPhysicalDeviceProperties),
                                                                           ROW(GetPhysicalDeviceProperties2),
                                                                           ROW(GetPhysicalDeviceQueueFamilyProperties),
                                                                           ROW(MapMemory),
                                                                           ROW(QueueSubmit),
                                                                           ROW(WaitForFences)};
  const auto found = kStandIns.find(name);
  if (found == kStandIns.end()) return real;
  real_functions[found->first] = real;
  return found->second;
}

PFN_vkVoidFunction GetDeviceProcAddr(VkDevice device, const char* name) {
  return stand_in_for(name, REAL(GetDeviceProcAddr)(device, name));
}

}  // namespace

extern "C" PFN_vkVoidFunction vkGetInstanceProcAddr(VkInstance instance, const char* name) {
  static const auto real =
      reinterpret_cast<PFN_vkGetInstanceProcAddr>(dlsym(dlopen("libvulkan.so.1", RTLD_NOW), "vkGetInstanceProcAddr"));
  return stand_in_for(name, real(instance, name));
}
