#pragma once

#include <cstdint>
#include <filesystem>

#include "runtime/open_model.h"

namespace strop {

inline constexpr const char* kWeightCacheVariable = "STROP_WEIGHT_CACHE_GB";

/// Keeps the matrices that are rounded while a model loads, so that the next start maps them.
struct WeightCache {
  /// Fewer weights than this are rounded in a fraction of a second.
  static constexpr double kQuickWeights = 50e6;

  std::filesystem::path folder;
  std::uint64_t most_bytes = 0;
  double least_weights = kQuickWeights;
  std::uint64_t spare_disk_bytes = 2'000'000'000;  ///< it takes none of the disk's last bytes

  /// Throws Error for a size that is no number.
  static WeightCache from_environment();

  /// The model with its rounded matrices in the cache, where they are written first if need be. The model as it is
  /// if the cache cannot serve, for whatever reason: the weights are the same either way. Throws ModelTooLarge.
  ModelGraph serve(const OpenedModel& opened, const LoadOptions& options, const Poll& poll) const;
};

/// For a back end that is about to round the model's matrices, and polls before each. It shows their progress on a
/// terminal, and calls `poll`, which must outlive it.
Poll with_rounding_bar(const ModelGraph& model, const Poll& poll);

}  // namespace strop
