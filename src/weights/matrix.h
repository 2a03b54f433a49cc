#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/arithmetic.h"
#include "base/thread_pool.h"
#include "formats/row_decoder.h"
#include "weights/format.h"

namespace strop {

enum class Storage {
  kPanels,   ///< packed, as weights/format.h describes
  kColumns,  ///< floats where their source has them, a column's weights together: nn.Linear
  kRows,     ///< likewise, an input's weights together: Conv1D
};

/// The shape and format of a matrix, which maps `depth` inputs to `columns` outputs.
struct MatrixLayout {
  WeightFormat format;
  int columns;
  int depth;
  Storage storage = Storage::kPanels;
  int experts = 1;  ///< how many such matrices it stands for; packed, they lie one after another

  int panels() const { return ceil_div(columns, kPanelWidth); }
  std::size_t panel_bytes() const { return info(format).panel_bytes(depth); }
  std::size_t expert_bytes() const { return panels() * panel_bytes(); }
  std::size_t bytes() const { return experts * expert_bytes(); }
  std::size_t weights() const { return static_cast<std::size_t>(experts) * columns * depth; }
  MatrixLayout one_expert() const { return {format, columns, depth, storage}; }
  MatrixLayout in_format(WeightFormat other) const { return {other, columns, depth, storage, experts}; }
};

/// Weights as a file or a caller holds them, possibly unaligned.
struct MatrixSource {
  std::string name;  ///< for errors
  const std::byte* data;
  WeightFormat format;
  std::size_t column_stride;  ///< in elements
  std::size_t depth_stride;
  bool mapped = false;                ///< lies in a MappedFile, whose pages are released as they are packed
  std::shared_ptr<const void> owner;  ///< keeps `data` alive; without one, a source is packed at once
  /// `data` holds the layout's panels already. The format and the strides are then only those of the original.
  bool packed = false;
  bool has_values = true;  ///< false for a placeholder, until its packed tensor is found
  /// Each expert's weights, which have this source's format and strides. Ignored if the source is packed.
  std::vector<MatrixSource> experts = {};
  std::string tensor = {};  ///< the checkpoint's name for what it is a part of
  /// If set, this gives the weights in place of `data`: column c is its row `first_row` + c x `column_stride`. The
  /// format is then the float type that holds them. Ignored if the source is packed.
  std::shared_ptr<const RowDecoder> decoder = {};
  std::int64_t first_row = 0;
  /// If set, the decoder's Coding::order: the inputs come in that order, as its codes do.
  const std::vector<int>* input_order = nullptr;

  RowRun rows(int first_column, int columns) const {
    const auto step = static_cast<std::int64_t>(column_stride);
    return {.first = first_row + first_column * step, .count = columns, .step = step};
  }

  /// For a layout with any number of experts.
  MatrixSource expert(const MatrixLayout& layout, int index) const;
};

/// How the kernels can read a source where it lies; nothing if it has to be packed first.
std::optional<Storage> storage_in_place(const MatrixSource& source, const MatrixLayout& layout);

/// Takes a mapped source out of resident memory. It stays readable.
void release_source(const MatrixSource& source, const MatrixLayout& layout);

/// Throws the Error for weights that `format` cannot hold.
[[noreturn]] void refuse_weights(const MatrixSource& source, WeightFormat format);

/// Fills `layout.bytes()` bytes. A float layout has the source's format or f32, or bf16 if is_widened_bf16() holds.
void pack_matrix(const MatrixSource& source, const MatrixLayout& layout, std::byte* out, ThreadPool& pool);

/// Writes the `layout.depth` weights of one column: a token's embedding, if the matrix is a vocabulary head.
/// Not for Storage::kRows.
void read_column(const MatrixLayout& layout, const std::byte* data, int column, float* out);

/// Writes the `depth` weights of `count` columns of a source that is not packed, one column after another.
void widen_columns(const MatrixSource& source, int depth, int first, int count, float* out);

/// Converts possibly unaligned values of a float format.
void widen(WeightFormat format, const std::byte* values, std::size_t count, float* out);

}  // namespace strop
