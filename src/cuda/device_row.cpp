#include "cuda/device_row.h"

#include "cuda/blas.h"
#include "gpu/device_row.h"

namespace strop::cuda {
namespace {

constexpr Api kCudaApi{.device = Device::kCuda, .name = "cuda", .tuning_file = "tuning-cuda.json", .open = open_driver};

std::unique_ptr<tune::Workload> workload_with_blas(const cpu::Matmul& matmul, const cpu::Kernels& /*kernels*/,
                                                   int /*threads*/) {
  return make_gemm_workload(driver_of(kCudaApi), matmul,
                            [blas = std::shared_ptr<Blas>()](Stream& stream, const Gemm& problem) mutable {
                              if (!blas) blas = std::make_shared<Blas>(stream.driver());
                              blas->multiply(stream, problem);
                            });
}

}  // namespace

constexpr DeviceRow kDeviceRow = [] {
  DeviceRow row = device_row_of<kCudaApi>();
  row.tuning.make_workload = workload_with_blas;
  row.tuning.vendor_name = "cuBLASLt";
  row.tuning.load_vendor = [] { return tune::Vendor{"cuBLASLt", blas_version() + ", TF32 off", true}; };
  return row;
}();

}  // namespace strop::cuda
