#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "strop/device.h"
#include "strop/matmul.h"

// All that code outside a back end knows of a device. Each back end fills one row, and runtime/devices.cpp lists them.
namespace strop {

class Backend;
class Report;
class ThreadPool;
struct Ceiling;
struct Graph;
struct LoadOptions;
struct MatrixSource;

namespace cpu {
struct Kernels;
struct Matmul;
struct Schedule;
struct TuningTarget;
}  // namespace cpu
namespace gpu {
class Driver;
}
namespace sparse {
struct Operands;
}
namespace tune {
class Workload;
struct Vendor;
}  // namespace tune

/// Probes that run at the device's limits. They may refer to the pool.
struct DeviceCeilings {
  Ceiling (*read_bandwidth)(ThreadPool& pool);
  Ceiling (*fp32_peak)(ThreadPool& pool);
  Ceiling (*int8_peak)(ThreadPool& pool);  ///< null if quantised weights are multiplied as floats
  /// Adds to the record of the machine; null if there is nothing to add.
  void (*describe)(Report& machine);
};

/// What the tuner, and the reader of its files, ask of a device.
struct DeviceTuning {
  const char* file_name;  ///< of the installed tuning
  /// A model's packed matmuls can be tuned, and LoadOptions::tuning applies. Otherwise only fp32 GEMMs can.
  bool tunes_models;
  /// A schedule also has `columns_outer`, `prefetch` and `unpack`.
  bool has_cache_settings;
  int tile_columns_step;
  int block_depth_step;

  /// This machine's device. Throws Error if there is none.
  cpu::TuningTarget (*target)(int threads);
  cpu::Schedule (*untuned)(const cpu::Matmul& matmul, int threads);
  /// Null if there are too many to try them all, so that the search has to climb.
  std::vector<cpu::Schedule> (*all_schedules)();
  std::unique_ptr<tune::Workload> (*make_workload)(const cpu::Matmul& matmul, const cpu::Kernels& kernels, int threads);

  /// The one library that a replay compares with: empty if there is none, and null if the user may name any CBLAS.
  const char* vendor_name;
  tune::Vendor (*load_vendor)();  ///< throws Error if that library cannot be used
  const char* clock_note;         ///< how a replay's times are taken; null for the host's clock
  const char* fallback_note;      ///< what to try if the default schedule is wrong; may be empty
};

struct DeviceRow {
  Device device;
  const char* name;  ///< as in --device
  const char* noun;  ///< for messages, such as "GPU"
  /// Nothing if the device can be used.
  std::optional<std::string> (*unavailable_reason)();
  /// What does the work, such as "avx2, 2 threads".
  std::string (*label)(int threads);

  /// Weights and caches count against the host's free memory.
  bool uses_host_memory;
  /// A row's bits do not depend on the rows beside it, which drafting needs.
  bool is_batch_invariant;
  /// LoadOptions::quick_start applies, so the step after the first token may pack the weights.
  bool packs_late;

  /// Null for a device that is not built on src/gpu. Throws Error if the GPU cannot be used.
  gpu::Driver& (*gpu_driver)();

  /// The graph must outlive the back end.
  std::unique_ptr<Backend> (*make_backend)(const Graph& graph, std::span<const MatrixSource> sources,
                                           const LoadOptions& options, const Poll& poll);

  void (*matmul)(MatrixView<const float> a, MatrixView<const float> b, MatrixView<float> out, const Poll& poll);
  void (*convolve)(const sparse::Operands& operands, const Poll& poll);
  /// Copies the operands to the device, and returns a call that convolves them there. Null if nothing is ever copied.
  std::function<void()> (*resident_convolution)(const sparse::Operands& operands);

  DeviceCeilings ceilings;
  DeviceTuning tuning;
};

/// The first is what "auto" stands for.
std::span<const DeviceRow* const> device_rows();
const DeviceRow& device_row(Device device);
/// Throws Error as parse_device does.
const DeviceRow& device_row(std::string_view name);
/// Such as "cpu, cuda or vulkan".
std::string device_names();

/// Throws Error if the device cannot be used.
std::unique_ptr<Backend> make_backend(const DeviceRow& device, const Graph& graph,
                                      std::span<const MatrixSource> sources, const LoadOptions& options,
                                      const Poll& poll);

}  // namespace strop
