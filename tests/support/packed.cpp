#include "support/packed.h"

namespace strop {

Packed::Packed(std::span<const float> values, const MatrixLayout& shape) : layout(shape), bytes(shape.bytes()) {
  MatrixSource source{"test weights", std::as_bytes(values).data(), WeightFormat::kF32, std::size_t(shape.depth), 1};
  std::vector<std::uint16_t> halves;
  if (shape.format == WeightFormat::kF16 || shape.format == WeightFormat::kBF16) {
    for (const float x : values)
      halves.push_back(shape.format == WeightFormat::kF16 ? to_f16(x).bits : to_bf16(x).bits);
    source.data = reinterpret_cast<const std::byte*>(halves.data());
    source.format = shape.format;
  }
  ThreadPool pool(1);
  pack_matrix(source, layout, bytes.data(), pool);
}

std::vector<float> Packed::unpacked() const {
  const std::size_t depth = layout.depth;
  std::vector<float> values(layout.columns * depth);
  for (int column = 0; column < layout.columns; ++column)
    read_column(layout, bytes.data(), column, &values[column * depth]);
  return values;
}

}  // namespace strop
