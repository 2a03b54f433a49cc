#pragma once

#include <gtest/gtest.h>

#include <deque>
#include <memory>
#include <vector>

#include "gpu/backend.h"
#include "gpu/tested_device.h"

namespace strop {

/// As close_to, but both may have minus infinity in the same places, as scores do.
testing::AssertionResult close_or_masked(std::span<const float> actual, std::span<const float> expected,
                                         double tolerance);

/// One graph on the tested GPU and on the CPU's. The CPU rounds the inputs of integer formats and a GPU does not,
/// so the CPU gets the floats that those weights stand for.
class BothBackends {
 public:
  using Floats = std::vector<float>;

  /// A program on both.
  class Pair {
   public:
    /// Fills `arguments.outputs` by itself. Passes if each row of each output is close on both.
    testing::AssertionResult agree(const RunArguments& arguments, double tolerance = 2e-5);
    /// From the last agree().
    const Floats& on_gpu(std::size_t output = 0) const { return results_[0][output]; }
    const Floats& on_cpu(std::size_t output = 0) const { return results_[1][output]; }
    void run(const RunArguments& arguments);
    Executable& gpu() { return *executables_[0]; }
    Executable& cpu() { return *executables_[1]; }

   private:
    friend class BothBackends;
    std::vector<Value> outputs_;
    bool all_rows_ = false;
    std::unique_ptr<Executable> executables_[2];
    std::vector<Floats> results_[2];
  };

  BothBackends(const Graph& graph, std::span<const MatrixSource> sources, gpu::BackendOptions options = {});

  Pair prepare(const ProgramRequest& request);
  void copy_sequence(int from, int to, int length);
  Backend& gpu() { return *backends_[0]; }

 private:
  const Graph& graph_;
  Graph float_graph_;
  std::deque<Floats> float_weights_;
  std::unique_ptr<Backend> backends_[2];
};

}  // namespace strop
