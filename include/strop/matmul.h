#pragma once

#include <cstddef>

#include "strop/device.h"
#include "strop/error.h"
#include "strop/poll.h"

namespace strop {

/// A row-major matrix in the caller's memory.
template <class T>
struct MatrixView {
  T* data = nullptr;
  std::size_t rows = 0;
  std::size_t columns = 0;
  std::size_t stride = columns;  ///< elements from one row to the next
};

/// out = a x b in fp32, on the threads of set_threads. Sizes may be 0, and go up to 2^30.
/// The result's bits depend on neither the thread count nor a tuning, and a row's not on the other rows.
/// Throws Error if the shapes disagree or `out` overlaps an input. `poll` is called between slices of a large product's
/// rows. If it throws, `out` is partly written.
void matmul(MatrixView<const float> a, MatrixView<const float> b, MatrixView<float> out, const Poll& poll = {});

/// The same on `device`. On a GPU the operands are copied there and the result back, the bits may
/// differ from the CPU's, and `poll` is not called. Throws Error if the device cannot be used.
void matmul(MatrixView<const float> a, MatrixView<const float> b, MatrixView<float> out, Device device,
            const Poll& poll = {});

}  // namespace strop
