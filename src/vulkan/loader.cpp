#include "vulkan/loader.h"

#include <dlfcn.h>

#include <algorithm>
#include <cstdlib>
#include <string>

#include "base/error.h"
#include "base/platform.h"

namespace strop::vulkan {
namespace {

void* open_library() {
  if (const char* named = std::getenv("STROP_VULKAN_LOADER"); named != nullptr && *named != '\0') {
    if (void* library = ::dlopen(named, RTLD_NOW | RTLD_LOCAL)) return library;
    fail("STROP_VULKAN_LOADER names a library that cannot be loaded: {}", ::dlerror());
  }
  for (const char* name : platform::vulkan_loaders()) {
    if (void* library = ::dlopen(name, RTLD_NOW | RTLD_LOCAL)) return library;
  }
  fail(
      "Vulkan's loader, {}, is not installed. It is the package libvulkan1 of Debian and Ubuntu, and vulkan-loader of "
      "Homebrew",
      platform::vulkan_loaders().front());
}

template <class Function>
void take_function(Function& function, PFN_vkVoidFunction address, const char* name) {
  if (address == nullptr) fail("this installation of Vulkan is older than 1.2: it lacks {}", name);
  function = reinterpret_cast<Function>(address);
}

}  // namespace

void check(VkResult result, std::string_view action) {
  switch (result) {
    case VK_ERROR_DEVICE_LOST:
      fail(
          "the Vulkan device was lost: it was reset or removed, or its driver ended work that took too long. Only a "
          "new "
          "process can use it again");
    case VK_ERROR_OUT_OF_DEVICE_MEMORY:
      fail("out of GPU memory: Vulkan could not {}", action);
    case VK_ERROR_OUT_OF_HOST_MEMORY:
      fail("out of memory: Vulkan could not {}", action);
    default:
      if (result < VK_SUCCESS)
        fail("Vulkan could not {}: its driver gave the error {}", action, static_cast<int>(result));
  }
}

bool has_extension(const std::vector<VkExtensionProperties>& extensions, std::string_view name) {
  return std::ranges::any_of(extensions, [&](const VkExtensionProperties& each) { return name == each.extensionName; });
}

Instance open_instance() {
  Instance instance{};
  Functions& vk = instance.vk;
  vk.GetInstanceProcAddr =
      reinterpret_cast<PFN_vkGetInstanceProcAddr>(::dlsym(open_library(), "vkGetInstanceProcAddr"));
  if (vk.GetInstanceProcAddr == nullptr) fail("the library that was opened as Vulkan's loader is not one");
#define STROP_LOAD(name) take_function(vk.name, vk.GetInstanceProcAddr(instance.handle, "vk" #name), "vk" #name);
  STROP_VULKAN_GLOBAL_FUNCTIONS(STROP_LOAD)

  std::uint32_t version = 0;
  check(vk.EnumerateInstanceVersion(&version), "tell its version");
  if (version < VK_API_VERSION_1_2)
    fail("Vulkan's loader has version 1.{}, and Strop needs 1.2", VK_API_VERSION_MINOR(version));

  // The loader hides MoltenVK from a program that does not ask for it.
  const char* const portability = "VK_KHR_portability_enumeration";
  const bool lists_portable =
      has_extension(list_of<VkExtensionProperties>(vk.EnumerateInstanceExtensionProperties, nullptr), portability);
  const VkApplicationInfo application{
      .sType = VK_STRUCTURE_TYPE_APPLICATION_INFO, .pApplicationName = "strop", .apiVersion = VK_API_VERSION_1_2};
  const VkInstanceCreateInfo request{
      .sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
      .flags = lists_portable ? VkFlags{VK_INSTANCE_CREATE_ENUMERATE_PORTABILITY_BIT_KHR} : 0,
      .pApplicationInfo = &application,
      .enabledExtensionCount = lists_portable ? 1U : 0U,
      .ppEnabledExtensionNames = &portability};
  const VkResult result = vk.CreateInstance(&request, nullptr, &instance.handle);
  if (result == VK_ERROR_INCOMPATIBLE_DRIVER) {
    fail(
        "no Vulkan driver is installed. AMD's and Intel's are in the package mesa-vulkan-drivers of Debian and Ubuntu, "
        "and Apple's GPUs need Homebrew's molten-vk");
  }
  check(result, "start");
  STROP_VULKAN_INSTANCE_FUNCTIONS(STROP_LOAD)
#undef STROP_LOAD
  return instance;
}

void load_device_functions(Functions& vk, VkDevice device) {
#define STROP_LOAD(name) take_function(vk.name, vk.GetDeviceProcAddr(device, "vk" #name), "vk" #name);
  STROP_VULKAN_DEVICE_FUNCTIONS(STROP_LOAD)
#undef STROP_LOAD
}

}  // namespace strop::vulkan
