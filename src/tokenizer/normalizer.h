#pragma once

#include <functional>
#include <string>
#include <vector>

#include "base/json.h"
#include "text/piece.h"
#include "tokenizer/charsmap.h"
#include "tokenizer/pacer.h"

namespace strop {

/// The normalizer section of tokenizer.json.
class Normalizer {
 public:
  /// Writes into an empty string and returns the head of what it wrote.
  using Step = std::function<std::size_t(Piece piece, std::string& result, Pacer& pacer)>;

  /// `first` is applied before the config's steps.
  Normalizer(const Json& config, const std::optional<Charsmap>& first);

  /// The result may point into `storage`.
  Piece apply(Piece piece, std::string& storage, Pacer& pacer) const;

 private:
  Json config_;
  std::vector<Step> steps_;
};

}  // namespace strop
