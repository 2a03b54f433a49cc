#pragma once

#include <functional>
#include <string>
#include <vector>

#include "formats/tensor.h"

// Tensors that are made from others without reading them. Codes stay codes unless values change.
namespace strop {

std::int64_t element_count(const std::vector<std::int64_t>& shape);
/// "[2, 3]"
std::string shape_text(const std::vector<std::int64_t>& shape);

/// For a decoder whose rows lie one after another in a mapped file.
void release_rows(std::span<const std::byte> bytes, std::size_t row_bytes, RowRun run);

/// The tensor's own decoder, or one for its plain floats. A vector has rows of one value.
std::shared_ptr<const RowDecoder> decoder_of(const Tensor& tensor);
/// All values of a small tensor, in row-major order.
std::vector<float> values_of(const Tensor& tensor);

/// For a vector or a matrix: `rows` rows, each the source's that `source_row` names.
Tensor with_rows(const Tensor& source, std::int64_t rows, std::function<std::int64_t(std::int64_t)> source_row);
/// The same along the last axis. `source_input` must be a permutation.
Tensor with_inputs(const Tensor& source, const std::function<std::int64_t(std::int64_t)>& source_input);
Tensor with_values(const Tensor& source, float (*change)(float));
/// With the last two axes swapped.
Tensor transposed(const Tensor& source);

/// What two tensors take turns with.
enum class Joining { kMatrixByMatrix, kRowByRow, kValueByValue };
/// Of two tensors of one shape, with at least two axes.
Tensor joined(const Tensor& first, const Tensor& second, Joining joining);

/// The same values, which no longer offer their codes.
Tensor as_floats(const Tensor& source);

}  // namespace strop
