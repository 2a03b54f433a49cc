#include "cuda/device_row.h"

#include "cuda/backend.h"
#include "cuda/ceilings.h"
#include "cuda/gemm_schedule.h"
#include "cuda/matmul.h"
#include "cuda/sparse_conv.h"
#include "cuda/tune_workload.h"

namespace strop::cuda {
namespace {

template <class... Ops>
bool is_one_of(const Node& node) {
  return (std::holds_alternative<Ops>(node.op) || ...);
}

bool has_kernel(const Node& node) {
  return is_one_of<Embed, Norm, Pointwise, Scale, Slice, Reorder, Linear, Route, MixSlots, Convolve, Scan, RotaryAngles,
                   Rotate, CacheWrite, Attention, Choose>(node);
}

}  // namespace

constexpr DeviceRow kDeviceRow{
    .device = Device::kCuda,
    .name = "cuda",
    .noun = "GPU",
    .unavailable_reason = unavailable_reason,
    .label = [](int /*threads*/) { return std::string("cuda"); },
    .uses_host_memory = false,
    .is_batch_invariant = false,
    .packs_late = false,
    .supports = has_kernel,
    .make_backend =
        [](const strop::Graph& graph, std::span<const MatrixSource> sources, const LoadOptions& options,
           const Poll& poll) {
          return make_backend(graph, sources, {.graphs = options.graphs, .threads = options.threads}, poll);
        },
    .matmul = multiply_from_host,
    .convolve = sparse::convolve_on_cuda,
    .resident_convolution = sparse::resident_cuda_convolution,
    .ceilings = {.read_bandwidth = read_bandwidth, .fp32_peak = fp32_peak, .describe = describe_gpu},
    .tuning = {.file_name = "tuning-cuda.json",
               .tunes_models = false,
               .has_cache_settings = false,
               .tile_columns_step = 1,
               .block_depth_step = 1,
               .target = [](int /*threads*/) { return tuning_target(); },
               .untuned = [](const cpu::Matmul& matmul,
                             int /*threads*/) { return default_gemm_schedule(matmul.rows, matmul.columns); },
               .all_schedules = gemm_schedules,
               .make_workload = [](const cpu::Matmul& matmul, const cpu::Kernels& /*kernels*/,
                                   int /*threads*/) { return tune::make_cuda_workload(matmul); },
               .vendor_name = "cuBLASLt",
               .load_vendor =
                   [] {
                     return tune::Vendor{"cuBLASLt", Blas::version() + ", TF32 off", true};
                   },
               .clock_note = "throughput is device time within a graph; latency is host time for a launch and its wait",
               .fallback_note = ""}};

}  // namespace strop::cuda
