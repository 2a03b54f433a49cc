#include "weights/matrix.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "base/error.h"
#include "base/mapped_file.h"
#include "weights/decoded.h"
#include "weights/rounding.h"

namespace strop {
namespace {

template <class T>
T load(const std::byte* values, std::size_t index) {
  T value;
  std::memcpy(&value, values + index * sizeof(T), sizeof(T));
  return value;
}

template <class T>
void widen_as(const std::byte* values, std::size_t count, float* out) {
  for (std::size_t i = 0; i < count; ++i) out[i] = to_float(load<T>(values, i));
}

// Copies one block's elements, as words of their size.
template <class Word>
void gather_block(const MatrixSource& source, const MatrixLayout& layout, int column, int k, std::byte* out) {
  const int columns = std::min(kPanelWidth, layout.columns - column);
  const int depth = std::min(kBlockDepth, layout.depth - k);
  const std::size_t column_stride = source.column_stride;
  const std::size_t depth_stride = source.depth_stride;
  const std::byte* corner = source.data + (column * column_stride + k * depth_stride) * sizeof(Word);
  auto& block = reinterpret_cast<DenseBlock<Word>*>(out)->values;
  if (columns < kPanelWidth || depth < kBlockDepth || (column_stride != 1 && depth_stride != 1)) {
    std::memset(block, 0, sizeof block);
    for (int c = 0; c < columns; ++c) {
      for (int d = 0; d < depth; ++d) block[d][c] = load<Word>(corner, c * column_stride + d * depth_stride);
    }
  } else if (column_stride == 1) {
    for (int d = 0; d < kBlockDepth; ++d) {
      std::memcpy(block[d], corner + d * depth_stride * sizeof(Word), sizeof block[d]);
    }
  } else {
    // Transposing a dense copy lets the compiler use shuffles, and spares the cache 16 aliasing rows.
    Word rows[kPanelWidth][kBlockDepth];
    for (int c = 0; c < kPanelWidth; ++c) {
      std::memcpy(rows[c], corner + c * column_stride * sizeof(Word), sizeof rows[c]);
    }
    for (int d = 0; d < kBlockDepth; ++d) {
      for (int c = 0; c < kPanelWidth; ++c) block[d][c] = rows[c][d];
    }
  }
}

void keep_upper_halves(const DenseBlock<float>& values, std::byte* out) {
  auto& block = reinterpret_cast<DenseBlock<BF16>*>(out)->values;
  for (int d = 0; d < kBlockDepth; ++d) {
    for (int c = 0; c < kPanelWidth; ++c) block[d][c].bits = std::bit_cast<std::uint32_t>(values.values[d][c]) >> 16;
  }
}

// Packs the blocks from input `first` to the end of its span.
void pack_span(const MatrixSource& source, const MatrixLayout& layout, int column, int first, std::byte* out) {
  const auto gather = source.format == WeightFormat::kF32 ? gather_block<std::uint32_t> : gather_block<std::uint16_t>;
  const FormatInfo& format = info(layout.format);
  const int depth = std::min(kSpanDepth, layout.depth - first);
  DenseBlock<float> values[kSpanBlocks];
  for (int b = 0; b < ceil_div(depth, kBlockDepth); ++b) {
    if (layout.format == source.format) {
      gather(source, layout, column, first + b * kBlockDepth, out + b * format.block_bytes);
      continue;
    }
    alignas(float) std::byte raw[sizeof values[b]];
    gather(source, layout, column, first + b * kBlockDepth, raw);
    widen(source.format, raw, sizeof values[b] / sizeof(float), reinterpret_cast<float*>(&values[b]));
    if (format.is_float()) keep_upper_halves(values[b], out + b * format.block_bytes);
  }
  if (!format.is_float() && !round_span(layout.format, values, depth, out)) refuse_weights(source, layout.format);
}

// A slice of a file is released before the next is read, so the model is never resident twice.
constexpr std::size_t kSliceBytes = 32U << 20;

void copy_packed(const MatrixSource& source, std::size_t bytes, std::byte* out) {
  for (std::size_t done = 0; done < bytes; done += kSliceBytes) {
    const std::span slice(source.data + done, std::min(kSliceBytes, bytes - done));
    std::memcpy(out + done, slice.data(), slice.size());
    if (source.mapped) MappedFile::release(slice);
  }
}

}  // namespace

MatrixSource MatrixSource::expert(const MatrixLayout& layout, int index) const {
  if (!packed) return experts.empty() ? *this : experts[index];
  return {name, data + index * layout.expert_bytes(), format, column_stride, depth_stride, mapped, owner, true};
}

void widen(WeightFormat format, const std::byte* values, std::size_t count, float* out) {
  if (format == WeightFormat::kF16) return widen_as<F16>(values, count, out);
  if (format == WeightFormat::kBF16) return widen_as<BF16>(values, count, out);
  widen_as<float>(values, count, out);
}

void widen_columns(const MatrixSource& source, int depth, int first, int count, float* out) {
  if (source.decoder) {
    source.decoder->read(source.rows(first, count), out);
    for (int c = 0; c < count && source.input_order != nullptr; ++c, out += depth) {
      const std::vector<float> by_input(out, out + depth);
      for (int position = 0; position < depth; ++position) out[position] = by_input[(*source.input_order)[position]];
    }
    return;
  }
  const std::size_t element = info(source.format).element_bytes();
  const int run = source.depth_stride == 1 ? depth : 1;
  for (int k = 0; k < depth; k += run) {
    for (std::size_t c = 0; c < static_cast<std::size_t>(count); ++c) {
      const std::size_t index = (first + c) * source.column_stride + k * source.depth_stride;
      widen(source.format, source.data + index * element, run, out + c * depth + k);
    }
  }
}

std::optional<Storage> storage_in_place(const MatrixSource& source, const MatrixLayout& layout) {
  if (!source.owner) return std::nullopt;
  if (source.packed) {
    // Another program may have saved the file again, with less care for alignment.
    constexpr std::size_t kVectorBytes = 32;
    const bool aligned = reinterpret_cast<std::uintptr_t>(source.data) % kVectorBytes == 0;
    return aligned ? std::optional(Storage::kPanels) : std::nullopt;
  }
  if (source.decoder || layout.format != source.format) return std::nullopt;
  if (source.depth_stride == 1 && source.column_stride == static_cast<std::size_t>(layout.depth))
    return Storage::kColumns;
  return source.column_stride == 1 && layout.columns % kPanelWidth == 0 ? std::optional(Storage::kRows) : std::nullopt;
}

void release_source(const MatrixSource& source, const MatrixLayout& layout) {
  if (!source.packed && !source.experts.empty()) {
    for (const MatrixSource& expert : source.experts) release_source(expert, layout.one_expert());
    return;
  }
  if (source.decoder && !source.packed) return source.decoder->release(source.rows(0, layout.columns));
  const std::size_t elements =
      source.column_stride * (layout.columns - 1) + source.depth_stride * (layout.depth - 1) + 1;
  const std::size_t bytes = source.packed ? layout.bytes() : elements * info(source.format).element_bytes();
  if (source.mapped) MappedFile::release({source.data, bytes});
}

void refuse_weights(const MatrixSource& source, WeightFormat format) {
  fail("{} holds NaN, infinity or a value too large for {}. The checkpoint is probably damaged; download it again",
       source.name, info(format).name);
}

void pack_matrix(const MatrixSource& source, const MatrixLayout& layout, std::byte* out, ThreadPool& pool) {
  if (source.packed) return copy_packed(source, layout.bytes(), out);
  if (!source.experts.empty()) {
    for (int index = 0; index < layout.experts; ++index)
      pack_matrix(source.experts[index], layout.one_expert(), out + index * layout.expert_bytes(), pool);
    // A fault also maps the pages around it, so reading one expert brings back the end of the last.
    return release_source(source, layout);
  }
  if (source.decoder || (layout.format == WeightFormat::kF32 && source.format != layout.format))
    return pack_decoded(source, layout, out, pool);
  const std::size_t element_bytes = info(source.format).element_bytes();
  const std::size_t span_bytes = info(layout.format).span_bytes();
  const std::size_t panel_bytes = layout.panel_bytes();
  const bool by_columns = source.depth_stride == 1;
  // Panels of a transposed source share cache lines and pages, so they are read several at a time.
  const int panels_at_once = by_columns ? 1 : 8;
  const auto pack_panels = [&](int first, int last) {
    for (; first < last; first += panels_at_once) {
      for (int k = 0; k < layout.depth; k += kSpanDepth) {
        for (int panel = first; panel < std::min(first + panels_at_once, last); ++panel) {
          pack_span(source, layout, panel * kPanelWidth, k, out + panel * panel_bytes + k / kSpanDepth * span_bytes);
        }
      }
    }
  };

  const std::size_t fitting = kSliceBytes / (element_bytes * kPanelWidth * layout.depth) + 1;
  const int slice = by_columns ? static_cast<int>(fitting) : layout.panels();
  for (int first = 0; first < layout.panels(); first += slice) {
    const int panels = std::min(slice, layout.panels() - first);
    // One run of panels a thread: threads that first touch the same huge page would each clear one.
    pool.run([&](int thread) {
      const auto bound = [&](std::int64_t part) { return first + static_cast<int>(panels * part / pool.size()); };
      pack_panels(bound(thread), bound(thread + 1));
    });
    if (!source.mapped) continue;
    const int last_column = std::min((first + panels) * kPanelWidth, layout.columns) - 1;
    const std::size_t begin = source.column_stride * first * kPanelWidth;
    const std::size_t end = source.column_stride * last_column + source.depth_stride * (layout.depth - 1) + 1;
    MappedFile::release({source.data + begin * element_bytes, (end - begin) * element_bytes});
  }
}

void read_column(const MatrixLayout& layout, const std::byte* data, int column, float* out) {
  const FormatInfo& format = info(layout.format);
  if (layout.storage == Storage::kColumns) {
    return widen(layout.format, data + format.element_bytes() * column * layout.depth, layout.depth, out);
  }
  const std::byte* panel = data + column / kPanelWidth * layout.panel_bytes();
  if (!format.is_float()) return read_integer_column(format, panel, layout.depth, column % kPanelWidth, out);
  const auto read = [&]<class T>(T /*type*/) {
    for (std::size_t k = 0; k < static_cast<std::size_t>(layout.depth); ++k)
      out[k] = to_float(load<T>(panel, k * kPanelWidth + column % kPanelWidth));
  };
  if (layout.format == WeightFormat::kF16) return read(F16{});
  if (layout.format == WeightFormat::kBF16) return read(BF16{});
  read(0.0F);
}

}  // namespace strop
