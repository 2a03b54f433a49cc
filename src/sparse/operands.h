#pragma once

#include "sparse/map.h"
#include "sparse/weights.h"

namespace strop::sparse {

/// A convolution as a back end takes it. It refers to the caller's objects.
struct Operands {
  /// Throws Error if the shapes disagree, or if the output overlaps the features.
  static Operands checked(const Features<const void>& input, const Neighbors& neighbors, const Weights& weights,
                          std::span<const float> bias, const Features<void>& output);

  Features<const void> input;
  const Neighbors::State& map;
  bool inverse;       ///< the map is read from its outputs to its inputs
  std::size_t pairs;  ///< as Neighbors::pairs
  const Weights::State& weights;
  std::span<const float> bias;
  Features<void> output;
};

/// Throws Error as Operands::checked does.
void check_pooling(const Features<const void>& input, std::size_t input_rows, const Features<void>& output,
                   std::size_t output_rows);

template <class Void>
std::size_t row_bytes(const Features<Void>& features) {
  return features.channels * info(format_of(features.dtype)).element_bytes();
}

}  // namespace strop::sparse
