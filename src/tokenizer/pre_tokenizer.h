#pragma once

#include <functional>
#include <vector>

#include "text/piece.h"

namespace strop {

class Json;

/// The pre_tokenizer section of tokenizer.json. It cuts text into the words that the model sees one at a time.
class PreTokenizer {
 public:
  using Step = std::function<void(Piece piece, const PieceSink& next)>;

  explicit PreTokenizer(const Json& config);

  /// A function that gives `word` each non-empty word of a piece. It must not outlive this object.
  PieceSink feeding(PieceSink word) const;

 private:
  std::vector<Step> steps_;
};

}  // namespace strop
