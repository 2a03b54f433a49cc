#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "base/progress.h"
#include "measure/timing.h"
#include "quantize/divergence.h"
#include "strop/device.h"
#include "strop/model.h"
#include "text/document.h"

namespace strop {

/// Mean KL divergences, in nats, from which a policy is flagged.
constexpr double kDegradedKl = 0.1;
constexpr double kBrokenKl = 0.5;
/// A policy that multiplies the perplexity by this much is broken too.
constexpr double kBrokenPerplexityRatio = 1.5;

enum class Verdict { kReference, kOk, kDegraded, kBroken, kFailed };
Verdict judge(const Divergence& quality);

/// One policy's measurements.
struct SweepRow {
  std::string name;
  std::string weights;  ///< as `-w` takes them, or a quantised folder
  std::string kv;
  std::size_t weight_bytes = 0;
  std::size_t kv_bytes_per_token = 0;
  std::size_t kv_bytes = 0;  ///< of one window
  Verdict verdict = Verdict::kFailed;
  std::string error;  ///< why it failed; what follows is then empty
  Divergence quality;
  std::vector<double> layer_errors;  ///< of the residual stream after each block
  Timings timings;                   ///< of prefill, then of decoding
};

struct SweepRequest {
  std::string model;
  std::string text;
  TextForm text_form;
  std::filesystem::path folder;
  /// With none of these three, or with `defaults`, the default policies are measured. Each KV setting is tried with
  /// each policy and folder, or with exact weights if there are none.
  std::vector<std::string> weights;
  std::vector<std::string> quantized;
  std::vector<std::string> kv;
  bool defaults = false;
  int tokens = 2048;
  int context = 512;
  LoadOptions options;  ///< but for its weights and KV cache
  TimingPlan plan{.rounds = 3};
  Progress progress = [](double, std::string_view) {};
  std::function<void(const SweepRow& row)> on_row = [](const SweepRow&) {};
};

struct SweepResult {
  std::string model;
  std::string architecture;
  std::string text;
  std::size_t parameters = 0;
  std::size_t tokens = 0;
  int context = 0;  ///< the longest window
  int prefill_tokens = 0;
  int decode_tokens = 0;
  int threads = 0;
  Device device = Device::kCpu;
  std::vector<SweepRow> rows;  ///< the exact model's, and then the others from the largest down
};

/// Checks every policy, and then measures them with one model in memory at a time. Writes no result.
SweepResult run_sweep(const SweepRequest& request);

}  // namespace strop
