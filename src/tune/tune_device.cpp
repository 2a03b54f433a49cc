#include "tune/tune_device.h"

namespace strop::tune {

cpu::TuningTarget target_here(Device device, int threads) { return device_row(device).tuning.target(threads); }

cpu::Schedule untuned_for(const cpu::TuningTarget& target, const cpu::Matmul& matmul) {
  return device_row(target.device).tuning.untuned(matmul, target.threads);
}

}  // namespace strop::tune
