#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/buffer.h"
#include "cpu/gemm.h"
#include "cpu/schedule_table.h"
#include "cpu/vendor.h"
#include "measure/timing.h"
#include "strop/device.h"
#include "strop/model.h"

namespace strop::tune {

/// atol and rtol against the fp64 oracle, for every format.
constexpr double kTolerance = 1e-4;

/// One matmul on random operands, run by the engine's own code, with its fp64 result.
class Workload {
 public:
  using Call = std::function<void()>;
  using Clock = std::function<double()>;

  static std::unique_ptr<Workload> make(const cpu::Matmul& matmul, const cpu::Kernels& kernels, int threads,
                                        Device device = Device::kCpu);
  Workload(const Workload&) = delete;
  Workload& operator=(const Workload&) = delete;
  virtual ~Workload() = default;

  /// How many matmuls a call should hold so that they follow each other as they do in use.
  virtual int burst() const { return 1; }
  /// Does the matmul `count` times, at most burst(). The call refers to this object.
  virtual Call call(const cpu::Schedule& schedule, int count) = 0;
  /// The same by the vendor, which the call refers to. Empty unless this is a general GEMM.
  virtual Call vendor_call(const Vendor& /*vendor*/, int /*count*/) { return {}; }
  /// What times the calls that hold a burst.
  virtual Clock burst_clock() const { return now_seconds; }

  /// Makes the call and compares its whole output with the oracle. Returns what is wrong.
  std::optional<std::string> check_values(const Call& call);
  /// Also demands the bits of the first call that passed, which must be the default schedule's.
  std::optional<std::string> check_bits(const Call& call);

 protected:
  explicit Workload(const cpu::Matmul& matmul);

  /// `read_column` writes the weights of one output column.
  void compute_oracle(ThreadPool& pool, const std::function<void(int column, float* out)>& read_column);
  /// A general GEMM's row-major second operand. It computes the oracle too.
  Buffer draw_gemm_weights(ThreadPool& pool);
  /// Spoils whatever an earlier call left that could pass for a result.
  virtual void poison();
  /// Brings a call's result into output_.
  virtual void collect() {}

  const cpu::Matmul matmul_;
  Buffer input_;
  Buffer output_;

 private:
  std::vector<double> expected_;
  std::vector<float> default_output_;
};

std::unique_ptr<Workload> make_cpu_workload(const cpu::Matmul& matmul, const cpu::Kernels& kernels, int threads);

}  // namespace strop::tune
