#pragma once

#include "cuda/runtime.h"
#include "strop/sparse.h"

namespace strop::sparse {

struct CudaMap;

/// A convolution whose operands are on the GPU. The map and the weights go there on their first use, and stay for as
/// long as they live. The shapes have been checked.
class CudaConvolution {
 public:
  CudaConvolution(const Features<const void>& input, const Neighbors& neighbors, const Weights& weights,
                  std::span<const float> bias);

  /// Returns when the output is ready on the GPU.
  void run();
  void download(const Features<void>& output);

 private:
  cuda::Stream stream_;
  std::shared_ptr<const CudaMap> map_;
  std::shared_ptr<const cuda::DeviceMemory> weights_;
  int columns_;
  int depth_;
  cuda::DeviceMemory input_, bias_, output_;
};

}  // namespace strop::sparse
