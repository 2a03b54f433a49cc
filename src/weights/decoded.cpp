#include "weights/decoded.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <span>

#include "weights/span.h"

namespace strop {
namespace {

bool has_scales_of(const FormatInfo& format, Coding::Scales scales) {
  switch (scales) {
    case Coding::Scales::kF16:
      return format.scaling == Scaling::kF16;
    case Coding::Scales::kBF16:
      return format.scaling == Scaling::kBF16;
    case Coding::Scales::kPowerOfTwo:
      return format.scaling == Scaling::kPowerOfTwo;
    case Coding::Scales::kSteps:
      break;
  }
  return format.scaling == Scaling::kSigned || format.scaling == Scaling::kUnsigned;
}

bool holds_coding(const FormatInfo& format, const Coding& coding, int depth) {
  // By Coding::Offsets.
  constexpr Offsets kOffsets[] = {Offsets::kNone, Offsets::kAdded, Offsets::kZeroPoints, Offsets::kSubtracted};
  if (coding.is_float() || format.bits != coding.bits || format.offsets != kOffsets[static_cast<int>(coding.offsets)])
    return false;
  if (!has_scales_of(format, coding.scales)) return false;
  if (coding.group % format.scale_depth != 0 && coding.group < depth) return false;
  for (int code = 0; code < 1 << coding.bits; ++code) {
    if (level_of(format, code) != (coding.levels() != nullptr ? coding.levels()[code] : code - coding.zero))
      return false;
  }
  return true;
}

// Packs one panel at a time, on one thread.
class PanelPacker {
 public:
  PanelPacker(const MatrixSource& source, const MatrixLayout& layout, const Coding& moved)
      : source_(source), layout_(layout), moved_(moved) {}

  void pack(int panel, std::byte* out) {
    const int first = panel * kPanelWidth;
    const int columns = std::min(kPanelWidth, layout_.columns - first);
    moved_.is_float() ? round(first, columns, out) : move_codes(first, columns, out);
  }

 private:
  void move_codes(int first, int columns, std::byte* out) {
    const FormatInfo& format = info(layout_.format);
    source_.decoder->read_codes(source_.rows(first, columns), rows_.data());
    for (int k = 0; k < layout_.depth; k += kSpanDepth, out += format.span_bytes()) {
      const int depth = std::min(kSpanDepth, layout_.depth - k);
      if (depth < kSpanDepth || columns < kPanelWidth) span_ = {};
      const int scales = ceil_div(depth, format.scale_depth);
      int groups[kMostSpanScales];
      for (int i = 0; i < scales; ++i) groups[i] = (k + i * format.scale_depth) / moved_.group;
      for (int c = 0; c < columns; ++c) {
        const CodedRow& row = rows_[c];
        std::memcpy(span_.codes[c], &row.codes[k], depth);
        span_.span_scales[c] = row.units[k / Coding::kUnitWeights].bits;
        span_.span_offsets[c] = row.offset_units[k / Coding::kUnitWeights].bits;
        for (int i = 0; i < scales; ++i) {
          span_.scales[c][i] = row.scales[groups[i]];
          span_.offsets[c][i] = row.offsets[groups[i]];
        }
      }
      store_span(format, span_, depth, out);
    }
  }

  void round(int first, int columns, std::byte* out) {
    floats_.resize(static_cast<std::size_t>(columns) * layout_.depth);
    widen_columns(source_, layout_.depth, first, columns, floats_.data());
    const bool is_narrow = layout_.format == WeightFormat::kF16 || layout_.format == WeightFormat::kBF16;
    halves_.resize(is_narrow ? floats_.size() : 0);
    for (std::size_t i = 0; i < halves_.size(); ++i)
      halves_[i] = layout_.format == WeightFormat::kF16 ? to_f16(floats_[i]).bits : to_bf16(floats_[i]).bits;
    const MatrixSource panel{
        .name = source_.name,
        .data = is_narrow ? std::as_bytes(std::span(halves_)).data() : std::as_bytes(std::span(floats_)).data(),
        .format = is_narrow ? layout_.format : WeightFormat::kF32,
        .column_stride = static_cast<std::size_t>(layout_.depth),
        .depth_stride = 1};
    pack_matrix(panel, {.format = layout_.format, .columns = columns, .depth = layout_.depth}, out, alone_);
  }

  const MatrixSource& source_;
  const MatrixLayout& layout_;
  const Coding& moved_;  ///< a float type if the weights are rounded
  std::array<CodedRow, kPanelWidth> rows_;
  Span span_{};
  ThreadPool alone_{1};
  std::vector<float> floats_;
  std::vector<std::uint16_t> halves_;
};

}  // namespace

WeightFormat exact_format(const Coding& coding, int depth) {
  if (coding.kind == Coding::Kind::kF16) return WeightFormat::kF16;
  if (coding.kind == Coding::Kind::kBF16) return WeightFormat::kBF16;
  WeightFormat best = WeightFormat::kF32;
  for (int index = kFloatFormats; index < kWeightFormats && !coding.is_float(); ++index) {
    const auto format = static_cast<WeightFormat>(index);
    if (info(format).block_bytes < info(best).block_bytes && holds_coding(info(format), coding, depth)) best = format;
  }
  return best;
}

void pack_decoded(const MatrixSource& source, const MatrixLayout& layout, std::byte* out, ThreadPool& pool) {
  // A slice of the file is released before the next is read, so the model is never resident twice.
  constexpr std::size_t kSliceWeights = 16U << 20;
  Coding moved = source.decoder ? source.decoder->coding(source.rows(0, layout.columns)) : Coding();
  if (moved.order != source.input_order || !holds_coding(info(layout.format), moved, layout.depth)) moved = {};
  const int slice = static_cast<int>(kSliceWeights / kPanelWidth / layout.depth) + 1;
  for (int first = 0; first < layout.panels(); first += slice) {
    const int panels = std::min(slice, layout.panels() - first);
    // One run of panels a thread: threads that first touch the same huge page would each clear one.
    pool.run([&](int thread) {
      const auto bound = [&](std::int64_t part) { return first + static_cast<int>(panels * part / pool.size()); };
      PanelPacker packer(source, layout, moved);
      for (int panel = bound(thread); panel < bound(thread + 1); ++panel)
        packer.pack(panel, out + panel * layout.panel_bytes());
    });
    const int column = first * kPanelWidth;
    if (source.decoder)
      source.decoder->release(source.rows(column, std::min(panels * kPanelWidth, layout.columns - column)));
  }
  if (!source.decoder) release_source(source, layout);
}

}  // namespace strop
