#include "gpu/tune_workload.h"

#include <algorithm>

#include "gpu/gemm_schedule.h"

namespace strop::gpu {
namespace {

// A burst is one recording between two events, which gives device time. A single product is launched and waited for as
// a caller would, and is timed by the host.
class GpuGemmWorkload final : public tune::Workload {
 public:
  GpuGemmWorkload(Driver& driver, const cpu::Matmul& m, VendorGemm vendor)
      : Workload(m),
        vendor_(std::move(vendor)),
        a_(driver, input_.size(), "a GEMM's first operand"),
        b_(driver, sizeof(float) * m.depth * m.columns, "a GEMM's second operand"),
        c_(driver, output_.size(), "a GEMM's result"),
        start_(driver),
        end_(driver),
        stream_(driver) {
    ThreadPool pool(0);
    const Buffer weights = draw_gemm_weights(pool);
    stream_.upload(a_.data(), input_.data(), a_.size());
    stream_.upload(b_.data(), weights.data(), b_.size());
    const std::size_t depth = m.depth, columns = m.columns;
    gemm_ = {a_.as<float>(), depth, b_.as<float>(), columns, c_.as<float>(), columns, m.rows, m.columns, m.depth};
    // Two products, after one that loads the kernel.
    GpuGemmWorkload::call(default_gemm_schedule(driver, m.rows, m.columns), 2)();
    // About a millisecond, beside which launching the recording is little.
    burst_ = static_cast<int>(std::clamp(2e-3 / device_seconds_, 2.0, 200.0));
  }

  int burst() const override { return burst_; }

  Call call(const cpu::Schedule& schedule, int count) override {
    return repeat([this, schedule] { gemm(stream_, gemm_, schedule); }, count);
  }

  Call vendor_call(const tune::Vendor& /*vendor*/, int count) override {
    return vendor_ ? repeat([this] { vendor_(stream_, gemm_); }, count) : nullptr;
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
    const auto recording = std::make_shared<Recording>(stream_.capture([&] {
      for (int i = 0; i < count; ++i) enqueue();
    }));
    return [this, recording] {
      stream_.record(start_);
      stream_.replay(*recording);
      stream_.record(end_);
      device_seconds_ += end_.seconds_since(start_);
    };
  }

  void poison() override { stream_.fill(c_.data(), 0xFF, c_.size()); }

  void collect() override {
    stream_.download(output_.data(), c_.data(), c_.size());
    stream_.synchronize();
  }

  VendorGemm vendor_;
  DeviceMemory a_, b_, c_;
  Event start_, end_;
  Stream stream_;
  Gemm gemm_{};
  double device_seconds_ = 0;
  int burst_ = 0;
};

}  // namespace

std::unique_ptr<tune::Workload> make_gemm_workload(Driver& driver, const cpu::Matmul& matmul, VendorGemm vendor) {
  return std::make_unique<GpuGemmWorkload>(driver, matmul, std::move(vendor));
}

}  // namespace strop::gpu
