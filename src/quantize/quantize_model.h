#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#include "base/progress.h"
#include "base/report.h"
#include "text/document.h"

namespace strop::shrink {

/// Exactly one of `weights`, `bits` and `size` is set.
struct QuantizeOptions {
  std::optional<std::string> weights;  ///< a policy, as in LoadOptions
  std::optional<double> bits;          ///< the most bits for each quantised weight on average, scales included
  std::optional<std::uint64_t> size;   ///< the most bytes for the whole folder
  bool calibrate = true;
  std::optional<std::string> text;  ///< the calibration file; without one, the model writes its own text
  TextForm text_form;
  int calibration_tokens = 6144;
  int threads = 0;
  std::string revision;  ///< this and the next as in LoadOptions
  std::string adapter;
  Progress progress;  ///< its label is the phase, and is empty while the model is being found
  std::function<void(std::string_view message)> warn;
};

/// Writes a quantised copy of a model to `folder`, which must be new or empty, and describes it.
Report quantize_model(const std::string& path_or_name, const std::filesystem::path& folder,
                      const QuantizeOptions& options);

}  // namespace strop::shrink
