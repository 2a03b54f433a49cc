#pragma once

#include <mutex>
#include <optional>

#include "generate/decoder.h"
#include "strop/model.h"

namespace strop {

/// Nothing if the folder has no tokenizer.json. One that is there and damaged is an Error.
std::optional<Tokenizer> tokenizer_in(const std::filesystem::path& folder);

struct Model::State {
  State(const Checkpoint& checkpoint, const LoadOptions& options, const Poll& poll);

  /// Waits for the decoder to come free, polling meanwhile.
  std::unique_lock<std::timed_mutex> take_turn(const Poll& poll);

  const std::filesystem::path folder;
  const std::vector<TokenId> stop_ids;
  const Json bos_id;
  /// Loaded before the weights, so that the memory its parsing needed is free again by then.
  const std::optional<Tokenizer> tokenizer;
  Decoder decoder;
  std::timed_mutex mutex;
};

}  // namespace strop
