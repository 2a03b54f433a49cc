#include "serve/http/form.h"

#include <algorithm>

#include "base/error.h"

namespace strop::serve {
namespace {

// The value of a header's parameter, such as `name="q"`; empty if there is none.
std::string_view parameter_of(std::string_view header, std::string_view name) {
  std::size_t at = header.find(fmt::format(" {}=", name));
  at = std::min(at, header.find(fmt::format(";{}=", name)));
  if (at == std::string_view::npos) return {};
  const std::string_view value = header.substr(at + name.size() + 2);
  return value.starts_with('"') ? value.substr(1, value.find('"', 1) - 1)
                                : value.substr(0, value.find_first_of("; \r"));
}

}  // namespace

void read_multipart(std::string_view content_type, std::string_view body, Request& request) {
  constexpr std::size_t kLongestBoundary = 70;
  const std::string_view boundary = parameter_of(content_type, "boundary");
  if (boundary.empty() || boundary.size() > kLongestBoundary)
    fail("a multipart form needs a boundary of 1 to {} characters", kLongestBoundary);
  const auto take_until = [&](std::string_view end) {
    const std::size_t size = body.find(end);
    if (size == std::string_view::npos) fail("the multipart form is cut short, or lacks its boundary");
    return std::exchange(body, body.substr(size + end.size())).substr(0, size);
  };
  take_until(fmt::format("--{}", boundary));
  while (!body.starts_with("--")) {
    const std::string_view head = take_until("\r\n\r\n");
    std::string name(parameter_of(head, "name"));
    std::string content(take_until(fmt::format("\r\n--{}", boundary)));
    if (const std::string_view file_name = parameter_of(head, "filename"); !file_name.empty()) {
      request.files.push_back({std::move(name), std::string(file_name), std::move(content)});
    } else {
      request.fields.emplace_back(std::move(name), std::move(content));
    }
  }
}

}  // namespace strop::serve
