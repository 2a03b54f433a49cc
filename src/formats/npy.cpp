#include "formats/npy.h"

#include <algorithm>
#include <charconv>

#include "base/error.h"

namespace strop {

std::string npy_header(const TensorSpec& tensor, std::size_t size) {
  // NumPy has no bf16, so it gets the bits.
  const std::map<std::string, std::string> codes{{"F32", "<f4"}, {"F16", "<f2"}, {"BF16", "<u2"},
                                                 {"U8", "|u1"},  {"I32", "<i4"}, {"I64", "<i8"}};
  constexpr std::size_t kLeadBytes = 10;
  std::string text = fmt::format("{{'descr': '{}', 'fortran_order': False, 'shape': ({},{})}}", codes.at(tensor.dtype),
                                 tensor.shape[0], tensor.shape.size() > 1 ? fmt::format(" {}", tensor.shape[1]) : "");
  text.resize(size - kLeadBytes - 1, ' ');
  text += '\n';
  return std::string("\x93NUMPY\x01\x00", 8) + static_cast<char>(text.size() % 256) +
         static_cast<char>(text.size() / 256) + text;
}

bool is_npy(std::string_view content) { return content.starts_with("\x93NUMPY"); }

Tensor parse_npy(std::span<const std::byte> bytes, const std::string& file) {
  const std::string_view content(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  // The header is a Python dict on one line. The bytes of its length come first, and one of them may be a line feed.
  const std::size_t lead = content.substr(6).starts_with('\x01') ? 10 : 12;
  const std::size_t end = content.find('\n', lead);
  const auto between = [&](std::string_view key, char close) {
    const std::size_t start = content.find(key, lead);
    const std::size_t stop = start < end ? content.find(close, start + key.size()) : end;
    if (end == std::string_view::npos || stop >= end) fail("{}: its NumPy header is damaged. Save it again", file);
    return content.substr(start + key.size(), stop - start - key.size());
  };
  const std::string_view type = between("'descr': '", '\'');
  Tensor tensor{.file = file,
                .dtype = type == "<f4"   ? "F32"
                         : type == "<f8" ? "F64"
                         : type == "<f2" ? "F16"
                                         : std::string(type),
                .bytes = bytes.subspan(end + 1)};
  for (std::string_view rest = between("'shape': (", ')'); !rest.empty();) {
    std::uint32_t size = 0;
    const auto [next, error] = std::from_chars(rest.data(), rest.data() + rest.size(), size);
    if (error != std::errc()) fail("{}: its NumPy header is damaged. Save it again", file);
    tensor.shape.push_back(size);
    rest.remove_prefix(std::min(rest.find_first_not_of(", ", next - rest.data()), rest.size()));
  }
  if (between("'fortran_order': ", ',') != "False") fail("{}: its array is in Fortran order. Save it in C order", file);
  return tensor;
}

}  // namespace strop
