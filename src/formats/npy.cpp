#include "formats/npy.h"

#include <fmt/format.h>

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

}  // namespace strop
