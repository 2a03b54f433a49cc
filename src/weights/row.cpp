#include "weights/row.h"

#include <algorithm>
#include <cstring>

#include "weights/rounding.h"

namespace strop {

bool pack_row(const RowLayout& layout, const float* values, std::byte* out) {
  const FormatInfo& format = info(plain_format(layout.format));
  for (int first = 0; first < layout.width; first += RowLayout::kBlockValues, out += format.block_bytes) {
    float runs[kPanelWidth][kBlockDepth]{};
    std::memcpy(runs, values + first, std::min(RowLayout::kBlockValues, layout.width - first) * sizeof(float));
    DenseBlock<float> block;
    for (int k = 0; k < kBlockDepth; ++k) {
      for (int c = 0; c < kPanelWidth; ++c) block.values[k][c] = runs[c][k];
    }
    if (!round_span(plain_format(layout.format), &block, kBlockDepth, out)) return false;
  }
  return true;
}

void read_row(const RowLayout& layout, const std::byte* data, float* out) {
  const FormatInfo& format = info(plain_format(layout.format));
  for (int first = 0; first < layout.width; first += kBlockDepth) {
    float values[kBlockDepth];
    const std::byte* block = data + first / RowLayout::kBlockValues * format.block_bytes;
    read_integer_column(format, block, kBlockDepth, first / kBlockDepth % kPanelWidth, values);
    std::copy_n(values, std::min(kBlockDepth, layout.width - first), out + first);
  }
}

}  // namespace strop
