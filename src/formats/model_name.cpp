#include "formats/model_name.h"

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "base/report.h"

namespace strop {
namespace {

constexpr std::string_view kHubNameCharacters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-.";

bool is_name_part(std::string_view part) {
  return !part.empty() && part.size() <= 96 && part.find_first_not_of(kHubNameCharacters) == std::string_view::npos &&
         part.front() != '.' && part.front() != '-' && part.find("--") == std::string_view::npos &&
         part.find("..") == std::string_view::npos;
}

bool is_repository_name(std::string_view name) {
  for (const std::string_view file_ending : {".json", ".safetensors", ".gguf", ".bin"}) {
    if (name.ends_with(file_ending)) return false;
  }
  const std::size_t slash = name.find('/');
  return is_name_part(name.substr(0, slash)) &&
         (slash == std::string_view::npos || is_name_part(name.substr(slash + 1)));
}

// What follows the hub's own address, or that of the mirror which the client is set to use.
std::optional<std::string_view> path_on_hub(std::string_view address) {
  const auto without = [](std::string_view& text, std::string_view start) {
    return text.starts_with(start) && (text.remove_prefix(start.size()), true);
  };
  if (const char* mirror = std::getenv("HF_ENDPOINT"); mirror != nullptr && *mirror != '\0') {
    const std::string start = mirror + std::string(std::string_view(mirror).ends_with('/') ? "" : "/");
    if (without(address, start)) return address;
  }
  if (without(address, "hf://")) return address;
  if (!without(address, "https://")) without(address, "http://");
  without(address, "www.");
  if (without(address, "huggingface.co/") || without(address, "hf.co/")) return address;
  return std::nullopt;
}

std::vector<std::string> decoded_segments(std::string_view path) {
  std::vector<std::string> segments(1);
  for (std::size_t i = 0; i < path.size(); ++i) {
    unsigned char byte = 0;
    const char* digits = path.data() + i + 1;
    if (path[i] == '/') {
      segments.emplace_back();
    } else if (path[i] == '%' && i + 2 < path.size() &&
               std::from_chars(digits, digits + 2, byte, 16).ptr == digits + 2) {
      segments.back() += static_cast<char>(byte);
      i += 2;
    } else {
      segments.back() += path[i];
    }
  }
  std::erase(segments, "");
  return segments;
}

// owner/name, then perhaps /tree/REVISION, /blob/REVISION/FILE or the like.
std::optional<HubName> parse_hub_page(std::string_view path, const std::string& address) {
  const std::vector<std::string> segments = decoded_segments(path);
  const auto view = std::ranges::find_if(segments, [](const std::string& segment) {
    return segment == "tree" || segment == "blob" || segment == "resolve" || segment == "commit";
  });
  const auto joined_path = [](auto first, auto last) { return fmt::format("{}", fmt::join(first, last, "/")); };
  HubName name{.repository = joined_path(segments.begin(), view)};
  if (!is_repository_name(name.repository)) return std::nullopt;
  if (segments.end() - view < 2) return name;
  name.revision = view[1];
  const std::string file = joined_path(view + 2, segments.end());
  if (file.ends_with(".gguf")) {
    name.gguf_tag = file;
  } else if (file.find('/') != std::string::npos || (!file.empty() && *view == "tree")) {
    fail("{}: this address leads into a folder of the repository. Give that of the repository, or of a GGUF file",
         printable(address));
  }
  return name;
}

}  // namespace

std::optional<HubName> HubName::parse(const std::string& text) {
  const std::optional<std::string_view> page = path_on_hub(text);
  const std::string_view path = page ? page->substr(0, page->find_first_of("?#")) : text;
  const std::size_t colon = std::min(path.find(':'), path.size());
  const std::string repository(path.substr(0, colon));
  std::optional<HubName> name;
  if (page) {
    name = parse_hub_page(repository, text);
  } else if (is_repository_name(repository) && !path.substr(colon).starts_with("://")) {
    name = HubName{.repository = repository};
  }
  if (name && colon < path.size()) name->gguf_tag = path.substr(colon + 1);
  return name;
}

// It becomes part of a path in the cache.
void require_revision(const std::string& revision) {
  const bool is_plain = revision.find_first_not_of(std::string(kHubNameCharacters) + "/+") == std::string::npos;
  if (is_plain && !revision.starts_with('/') && revision.find("..") == std::string::npos) return;
  fail("the revision \"{}\" is not the name of a branch, a tag or a commit", printable(revision));
}

}  // namespace strop
