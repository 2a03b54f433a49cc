#include "weights/narrowing.h"

#include <cstdint>
#include <cstring>

#include "base/mapped_file.h"

namespace strop {

bool is_widened_bf16(const MatrixSource& source, const MatrixLayout& layout) {
  constexpr std::size_t kReleaseBytes = 32U << 20;
  if (source.format != WeightFormat::kF32 || layout.format != WeightFormat::kF32) return false;
  if (source.packed || source.decoder || source.depth_stride != 1) return false;
  const std::byte* resident = source.data;
  for (int column = 0; column < layout.columns; ++column) {
    const std::byte* values = source.data + sizeof(float) * source.column_stride * column;
    std::uint32_t any_bits = 0;
    for (int k = 0; k < layout.depth; ++k, values += sizeof(float)) {
      std::uint32_t bits = 0;
      std::memcpy(&bits, values, sizeof bits);
      any_bits |= bits;
    }
    if ((any_bits & 0xFFFFU) != 0) return false;
    const std::span read(resident, values);
    if (source.mapped && (read.size() >= kReleaseBytes || column + 1 == layout.columns)) {
      MappedFile::release(read);
      resident = values;
    }
  }
  return true;
}

}  // namespace strop
