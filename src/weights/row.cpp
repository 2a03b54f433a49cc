#include "weights/row.h"

#include <algorithm>
#include <cstring>

namespace strop {

bool pack_row(const RowLayout& layout, const float* values, std::byte* out) {
  const FormatInfo& format = info(layout.format);
  for (int first = 0; first < layout.width; first += RowLayout::kBlockValues, out += format.block_bytes) {
    float runs[kPanelWidth][kBlockDepth]{};
    std::memcpy(runs, values + first, std::min(RowLayout::kBlockValues, layout.width - first) * sizeof(float));
    DenseBlock<float> block;
    for (int k = 0; k < kBlockDepth; ++k) {
      for (int c = 0; c < kPanelWidth; ++c) block.values[k][c] = runs[c][k];
    }
    if (!format.quantize(block, out)) return false;
  }
  return true;
}

void read_row(const RowLayout& layout, const std::byte* data, float* out) {
  const FormatInfo& format = info(layout.format);
  for (int first = 0; first < layout.width; first += kBlockDepth) {
    float values[kBlockDepth];
    format.read_column(data + first / RowLayout::kBlockValues * format.block_bytes, first / kBlockDepth % kPanelWidth,
                       values);
    std::copy_n(values, std::min(kBlockDepth, layout.width - first), out + first);
  }
}

}  // namespace strop
