#pragma once

#include <array>
#include <span>
#include <vector>

#include "strop/tokenizer.h"

namespace strop {

/// Guesses that a sequence goes on as it did where its last tokens appeared before, or as a source does. Each token
/// tells whether the guess was right, verified or not, so learning which guesses are worth verifying costs no pass.
class NgramLookup {
 public:
  /// `source` may be empty, and must outlive this object.
  explicit NgramLookup(std::span<const TokenId> source) : source_(source) {}

  /// Call it whenever `sequence` has grown by one token.
  void advance(std::span<const TokenId> sequence);
  /// Up to `most` tokens to follow the sequence of the last advance(), for as long as the chance that all are right
  /// stays above `least_chance`.
  std::vector<TokenId> guess(std::span<const TokenId> sequence, int most, double least_chance) const;

 private:
  struct Match {
    int length = 0;        ///< of the n-gram; 0 if there is none
    std::size_t next = 0;  ///< where the token after it lies
    bool in_source = false;
  };

  std::span<const TokenId> source_;
  Match match_;
  /// That the token after an n-gram is right, for lengths from 1, 2, 3, 4, 6, 9 and 16 on.
  std::array<double, 7> chances_{0.15, 0.3, 0.45, 0.6, 0.75, 0.85, 0.95};
};

}  // namespace strop
