#pragma once

namespace strop::gpu {

constexpr int kSparseBlockRows = 64;

/// One tap's part in a block of output rows.
struct SparsePass {
  int tap;
  int inputs[kSparseBlockRows];  ///< the row that each output takes, or -1
};

/// A convolution as a product whose left matrix is gathered on the way. A block has no pass for a tap that none of its
/// rows has.
struct SparseProduct {
  const float* input;    ///< [input rows, depth]
  const float* weights;  ///< [taps, depth, columns]
  const float* bias;     ///< [columns]
  float* output;         ///< [output rows, columns]
  const int* outputs;    ///< [blocks, kSparseBlockRows]: the output rows, then -1
  const SparsePass* passes;
  const unsigned* first_pass;  ///< [blocks + 1]
  unsigned blocks;
  int columns;
  int depth;
};

}  // namespace strop::gpu
