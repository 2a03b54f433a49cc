#include "serve/form.h"

#include <algorithm>
#include <charconv>

#include "base/error.h"

namespace strop::serve {
namespace {

// As in browsers, a % that starts no escape stands for itself.
std::string percent_decoded(std::string_view text) {
  std::string result;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const char* digits = text.data() + i + 1;
    unsigned char byte = 0;
    if (text[i] == '%' && i + 2 < text.size() && std::from_chars(digits, digits + 2, byte, 16).ptr == digits + 2) {
      result += static_cast<char>(byte);
      i += 2;
    } else {
      result += text[i] == '+' ? ' ' : text[i];
    }
  }
  return result;
}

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

void read_form(std::string_view text, Fields& fields) {
  while (!text.empty()) {
    const std::string_view field = text.substr(0, text.find('&'));
    const std::string_view name = field.substr(0, field.find('='));
    if (!field.empty()) {
      fields.emplace_back(percent_decoded(name),
                          percent_decoded(field.substr(std::min(name.size() + 1, field.size()))));
    }
    text.remove_prefix(std::min(field.size() + 1, text.size()));
  }
}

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
