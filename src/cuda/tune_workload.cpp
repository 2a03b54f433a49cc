#include "cuda/tune_workload.h"

#include <algorithm>

#include "cuda/gemm_schedule.h"

namespace strop::tune {
namespace {

// A burst is one graph between two events, which gives device time. A single product is launched and waited for as a
// caller would, and is timed by the host.
class CudaGemmWorkload final : public Workload {
 public:
  explicit CudaGemmWorkload(const cpu::Matmul& m)
      : Workload(m),
        a_(input_.size(), "a GEMM's first operand"),
        b_(sizeof(float) * m.depth * m.columns, "a GEMM's second operand"),
        c_(output_.size(), "a GEMM's result") {
    ThreadPool pool(0);
    const Buffer weights = draw_gemm_weights(pool);
    stream_.upload(a_.data(), input_.data(), a_.size());
    stream_.upload(b_.data(), weights.data(), b_.size());
    const std::size_t depth = m.depth, columns = m.columns;
    gemm_ = {a_.as<float>(), depth, b_.as<float>(), columns, c_.as<float>(), columns, m.rows, m.columns, m.depth};
  }

  // About a millisecond, beside which launching the graph is little.
  int burst() const override {
    const double seconds = 2.0 * matmul_.rows * matmul_.columns * matmul_.depth / cuda::device_info().peak_flops;
    return static_cast<int>(std::clamp(1e-3 / seconds, 2.0, 200.0));
  }

  Call call(const cpu::Schedule& schedule, int count) override {
    return repeat([this, schedule] { cuda::gemm(stream_, gemm_, schedule); }, count);
  }

  Call vendor_call(const Vendor& /*vendor*/, int count) override {
    if (!blas_) blas_.emplace();
    const std::size_t rows = matmul_.rows, columns = matmul_.columns, depth = matmul_.depth;
    const cuda::Product product{rows, columns, depth, gemm_.a, depth, gemm_.b, columns, gemm_.c, columns};
    return repeat([this, product] { blas_->multiply(stream_, product); }, count);
  }

  Clock burst_clock() const override {
    return [this] { return device_seconds_; };
  }

 private:
  Call repeat(const Call& enqueue, int count) {
    Call once = [this, enqueue] {
      enqueue();
      stream_.synchronize();
    };
    if (count == 1) return once;
    // Whatever the first call loads or sets up is then done before the capture.
    once();
    const auto graph = std::make_shared<cuda::Graph>(stream_.capture([&] {
      for (int i = 0; i < count; ++i) enqueue();
    }));
    return [this, graph] {
      stream_.record(start_);
      stream_.replay(*graph);
      stream_.record(end_);
      device_seconds_ += end_.seconds_since(start_);
    };
  }

  void poison() override { stream_.fill(c_.data(), 0xFF, c_.size()); }

  void collect() override {
    stream_.download(output_.data(), c_.data(), c_.size());
    stream_.synchronize();
  }

  cuda::Stream stream_;
  cuda::Event start_, end_;
  cuda::DeviceMemory a_, b_, c_;
  std::optional<cuda::Blas> blas_;
  cuda::Gemm gemm_{};
  double device_seconds_ = 0;
};

}  // namespace

std::unique_ptr<Workload> make_cuda_workload(const cpu::Matmul& matmul) {
  return std::make_unique<CudaGemmWorkload>(matmul);
}

}  // namespace strop::tune
