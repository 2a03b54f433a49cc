#include "tune/tune_device.h"

#include "cuda/gemm_schedule.h"

namespace strop::tune {

cpu::TuningTarget target_here(Device device, int threads) {
  return device == Device::kCuda ? cuda::tuning_target() : cpu::TuningTarget::here(threads);
}

cpu::Schedule untuned_for(const cpu::TuningTarget& target, const cpu::Matmul& matmul) {
  if (target.device == Device::kCuda) return cuda::default_gemm_schedule(matmul.rows, matmul.columns);
  return matmul.untuned(target.threads);
}

}  // namespace strop::tune
