#include "sparse/operands.h"

#include <algorithm>

#include "base/error.h"
#include "base/overlap.h"
#include "program/device_row.h"
#include "sparse/geometry.h"

namespace strop::sparse {
namespace {

template <class Void>
std::string shape_of(const Features<Void>& features) {
  return bracketed(std::array{features.rows, features.channels});
}

void check_output(const Features<const void>& input, const Features<void>& output, std::size_t rows,
                  std::size_t channels) {
  if (output.rows != rows || output.channels != channels) {
    fail("the output has shape {}, but the result has [{}, {}]", shape_of(output), rows, channels);
  }
  if (overlap(extent_at(input.data, input.rows * row_bytes(input)),
              extent_at(output.data, output.rows * row_bytes(output)))) {
    fail("the output overlaps the features. A sparse layer cannot run in place");
  }
}

}  // namespace

void check_pooling(const Features<const void>& input, std::size_t input_rows, const Features<void>& output,
                   std::size_t output_rows) {
  if (input.rows != input_rows || input.channels < 1 || input.channels > kMostChannels) {
    fail("features has shape {}, but needs {} rows, one for each voxel, and 1 to {} channels", shape_of(input),
         input_rows, kMostChannels);
  }
  check_output(input, output, output_rows, input.channels);
}

Operands Operands::checked(const Features<const void>& input, const Neighbors& neighbors, const Weights& weights,
                           std::span<const float> bias, const Features<void>& output) {
  const std::vector<std::size_t>& shape = weights.shape();
  const auto same = [](std::size_t a, int b) { return a == static_cast<std::size_t>(b); };
  if (!std::ranges::equal(std::span(shape).subspan(1, shape.size() - 2), neighbors.state_->kernel_size, same)) {
    fail("weight has shape {}, but the map is for a kernel of {}. The layout is [out, kernel..., in]", bracketed(shape),
         bracketed(neighbors.state_->kernel_size));
  }
  if (input.rows != neighbors.input_rows() || input.channels != shape.back()) {
    fail("features has shape {}, but a map of {} voxels and a weight of shape {} need [{}, {}]", shape_of(input),
         neighbors.input_rows(), bracketed(shape), neighbors.input_rows(), shape.back());
  }
  if (!bias.empty() && bias.size() != shape.front()) {
    fail("bias has shape [{}], but a weight of shape {} needs [{}]", bias.size(), bracketed(shape), shape.front());
  }
  check_output(input, output, neighbors.output_rows(), shape.front());
  return {.input = input,
          .map = *neighbors.state_,
          .inverse = neighbors.inverse_,
          .pairs = neighbors.pairs(),
          .weights = *weights.state_,
          .bias = bias,
          .output = output};
}

void conv(const Features<const void>& input, const Neighbors& neighbors, const Weights& weights,
          std::span<const float> bias, const Features<void>& output, const Poll& poll, Device device) {
  device_row(device).convolve(Operands::checked(input, neighbors, weights, bias, output), poll);
}

}  // namespace strop::sparse
