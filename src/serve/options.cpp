#include <algorithm>
#include <filesystem>

#include "base/error.h"
#include "serve/http/url.h"
#include "serve/server.h"

namespace strop::serve {

std::string served_name(const std::string& path_or_name) {
  std::error_code ignored;
  if (!std::filesystem::exists(path_or_name, ignored)) return path_or_name;
  const std::filesystem::path path = std::filesystem::absolute(path_or_name).lexically_normal();
  return (path.has_filename() ? path : path.parent_path()).filename().string();
}

void check_options(const Options& options) {
  const auto is_usable = [](char c) { return c > ' ' && c <= '~'; };
  if (options.api_key && (options.api_key->empty() || !std::ranges::all_of(*options.api_key, is_usable))) {
    fail("the API key must be one or more ASCII characters, without spaces");
  }
  if (options.models.empty()) fail("give at least one model");
  for (const std::string& model : options.models) {
    const std::string name = served_name(model);
    if (std::ranges::count(options.models, name, served_name) == 1) continue;
    fail("two models would both be called \"{}\". Rename one's folder, or give a link to it", name);
  }
  if (options.host.empty()) fail("the host is empty; give an address such as 127.0.0.1");
  if (!(options.idle_seconds > 0 && options.idle_seconds <= 86'400)) {
    fail("the idle time must be above 0 and at most 86400 seconds, found {}", options.idle_seconds);
  }
  for (const std::string& origin : options.origins) {
    const std::size_t scheme = origin.find("://");
    if (origin == "*" || (scheme != std::string::npos && origin.find('/', scheme + 3) == std::string::npos)) continue;
    fail("an origin is a scheme and a host without a path, such as http://localhost:3000, or *; found \"{}\"", origin);
  }
  for (const std::string& name : options.allowed_hosts) {
    if (!name.empty() && read_host(name).name.size() == name.size()) continue;
    fail("an allowed host is a name without a scheme or a port, such as llm.example.org, or *; found \"{}\"", name);
  }
}

bool is_loopback(const std::string& address) {
  return address.starts_with("127.") || address == "::1" || address.starts_with("::ffff:127.");
}

std::optional<std::string> exposure_warning(const std::string& address, const Options& options) {
  if (options.api_key) return std::nullopt;
  if (!is_loopback(address)) return fmt::format("anyone who can reach {} can use the model. Set --api-key", address);
  if (std::ranges::count(options.origins, "*") == 0) return std::nullopt;
  return "any web page can use the model. Name the origins, or set --api-key";
}

}  // namespace strop::serve
