#pragma once

#include "base/error.h"
#include "gpu/api.h"
#include "gpu/backend.h"
#include "gpu/ceilings.h"
#include "gpu/gemm_schedule.h"
#include "gpu/matmul.h"
#include "gpu/sparse_conv.h"
#include "gpu/tune_workload.h"
#include "program/device_row.h"

namespace strop::gpu {

/// The row of a GPU back end, without a vendor's library to compare with.
template <const Api& kApi>
constexpr DeviceRow device_row_of() {
  return {
      .device = kApi.device,
      .name = kApi.name,
      .noun = "GPU",
      .unavailable_reason = [] { return unavailable_reason(kApi); },
      .label = [](int /*threads*/) { return fmt::format("{}, {}", kApi.name, driver_of(kApi).info().name); },
      .uses_host_memory = false,
      .is_batch_invariant = false,
      .packs_late = false,
      .gpu_driver = []() -> Driver& { return driver_of(kApi); },
      .make_backend =
          [](const Graph& graph, std::span<const MatrixSource> sources, const LoadOptions& options, const Poll& poll) {
            return make_backend(driver_of(kApi), graph, sources, {.graphs = options.graphs, .threads = options.threads},
                                poll);
          },
      .matmul = [](MatrixView<const float> a, MatrixView<const float> b, MatrixView<float> out,
                   const Poll& /*poll*/) { multiply_from_host(driver_of(kApi), a, b, out); },
      .convolve = [](const sparse::Operands& operands, const Poll& /*poll*/) { convolve(driver_of(kApi), operands); },
      .resident_convolution =
          [](const sparse::Operands& operands) { return resident_convolution(driver_of(kApi), operands); },
      .ceilings = {.read_bandwidth = [](ThreadPool& /*pool*/) { return read_bandwidth(driver_of(kApi)); },
                   .fp32_peak = [](ThreadPool& /*pool*/) { return fp32_peak(driver_of(kApi)); },
                   .describe = [](Report& machine) { describe_gpu(driver_of(kApi), machine); }},
      .tuning = {.file_name = kApi.tuning_file,
                 .tunes_models = false,
                 .has_cache_settings = false,
                 .tile_columns_step = 1,
                 .block_depth_step = 1,
                 .target = [](int /*threads*/) { return tuning_target(driver_of(kApi)); },
                 .untuned =
                     [](const cpu::Matmul& matmul, int /*threads*/) {
                       return default_gemm_schedule(driver_of(kApi), matmul.rows, matmul.columns);
                     },
                 .all_schedules = [] { return gemm_schedules(driver_of(kApi)); },
                 .make_workload = [](const cpu::Matmul& matmul, const cpu::Kernels& /*kernels*/,
                                     int /*threads*/) { return make_gemm_workload(driver_of(kApi), matmul); },
                 .vendor_name = "",
                 .load_vendor = []() -> tune::Vendor { fail("the device {} has no vendor's library", kApi.name); },
                 .clock_note =
                     "throughput is device time within a graph; latency is host time for a launch and its wait",
                 .fallback_note = ""}};
}

}  // namespace strop::gpu
