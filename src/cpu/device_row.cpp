#include "cpu/device_row.h"

#include "base/error.h"
#include "cpu/backend.h"
#include "cpu/ceilings.h"
#include "cpu/sparse_conv.h"
#include "cpu/tune_workload.h"
#include "cpu/tuning.h"

namespace strop::cpu {

constexpr DeviceRow kDeviceRow{
    .device = strop::Device::kCpu,
    .name = "cpu",
    .noun = "CPU",
    .unavailable_reason = [] { return std::optional<std::string>(); },
    .label =
        [](int threads) { return fmt::format("{}, {} thread{}", kernels().name, threads, threads == 1 ? "" : "s"); },
    .uses_host_memory = true,
    .is_batch_invariant = true,
    .packs_late = true,
    .make_backend =
        [](const Graph& graph, std::span<const MatrixSource> sources, const LoadOptions& options, const Poll& poll) {
          return make_backend(graph, sources, kernels(), options.threads, poll, options.tuning);
        },
    .matmul = strop::matmul,
    .convolve = sparse::convolve_on_cpu,
    .ceilings = {.read_bandwidth = read_bandwidth, .fp32_peak = fp32_peak, .int8_peak = int8_peak},
    .tuning = {.file_name = "tuning.json",
               .tunes_models = true,
               .has_cache_settings = true,
               .tile_columns_step = kPanelWidth,
               .block_depth_step = kBlockDepth,
               .target = TuningTarget::here,
               .untuned = [](const Matmul& matmul, int threads) { return matmul.untuned(threads); },
               .make_workload = tune::make_cpu_workload,
               .fallback_note = "; STROP_ISA=scalar avoids the vector kernels"}};

}  // namespace strop::cpu
