#include "support/packed.h"

#include <algorithm>

#include "support/numeric.h"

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

Packed::Packed(std::mt19937& random, const MatrixLayout& shape) : layout(shape), bytes(shape.bytes()) {
  const FormatInfo& format = info(layout.format);
  if (format.is_float()) {
    bytes = Packed(random_floats(random, layout.weights()), layout).bytes;
    return;
  }
  for (int panel = 0; panel < layout.panels(); ++panel) {
    std::byte* out = bytes.data() + panel * layout.panel_bytes();
    for (int first = 0; first < layout.depth; first += kSpanDepth, out += format.span_bytes())
      store_span(format, random_span(random, format), std::min(kSpanDepth, layout.depth - first), out);
  }
}

Span random_span(std::mt19937& random, const FormatInfo& format) {
  const auto draw_float = [&](bool brain, float most) {
    const float value = std::uniform_real_distribution(-most, most)(random);
    return brain ? to_bf16(value).bits : to_f16(value).bits;
  };
  const auto draw_field = [&]() -> std::uint16_t {
    if (format.floats_bytes > 0) return draw_float(format.scaling == Scaling::kBF16, 0.1F);
    if (format.scaling == Scaling::kPowerOfTwo) return random_int(random, 120, 125);
    const int count = 1 << format.field_bits;
    return random_int(random, 0, count - 1) - (format.scaling == Scaling::kSigned ? count / 2 : 0);
  };
  Span span{};
  for (int c = 0; c < kPanelWidth; ++c) {
    span.span_scales[c] = draw_float(format.is_rotated(), 0.01F);
    span.span_offsets[c] = draw_float(false, 0.01F);
    for (int index = 0; index < kSpanDepth / format.scale_depth; ++index) {
      span.scales[c][index] = draw_field();
      span.offsets[c][index] = format.offsets == Offsets::kZeroPoints
                                   ? to_f16(static_cast<float>(random_int(random, 0, 1 << format.bits))).bits
                                   : draw_field();
    }
    for (std::uint8_t& code : span.codes[c]) code = random() % (1U << format.bits);
  }
  return span;
}

std::vector<float> Packed::unpacked() const {
  const std::size_t depth = layout.depth;
  std::vector<float> values(layout.columns * depth);
  for (int column = 0; column < layout.columns; ++column)
    read_column(layout, bytes.data(), column, &values[column * depth]);
  return values;
}

}  // namespace strop
