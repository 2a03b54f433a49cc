#pragma once

#include <span>
#include <vector>

#include "strop/tokenizer.h"

namespace strop {

class Session;

/// Tokens that a Session has read, and the state that they left in its caches. It starts empty, joins the first session
/// that feeds it, and gives its memory back when it is destroyed or assigned to. It must not outlive that session,
/// and is used only by whoever may use the session.
class Sequence {
 public:
  Sequence() = default;
  Sequence(Sequence&& other) noexcept { swap(other); }
  Sequence& operator=(Sequence other) noexcept {
    swap(other);
    return *this;
  }
  ~Sequence();

  std::span<const TokenId> tokens() const { return tokens_; }
  int length() const { return static_cast<int>(tokens_.size()); }

  /// An equal sequence. The two share their pages until one of them writes to one.
  Sequence fork() const;
  /// How many of the first `wanted` tokens would be left after truncate(wanted).
  int keepable(int wanted) const;
  /// Steps back to `wanted` tokens, or further if the state for those is gone, as when a sliding window has passed
  /// them. Returns the length that it kept; the caller feeds the rest again.
  int truncate(int wanted);

 private:
  friend class Session;
  void swap(Sequence& other) noexcept;

  Session* session_ = nullptr;
  int slot_ = 0;  ///< the back end's name for its caches
  std::vector<TokenId> tokens_;
  int furthest_ = 0;  ///< positions that any run may have written, an interrupted one included
};

/// How many tokens the two have in common at their start.
int shared_length(std::span<const TokenId> a, std::span<const TokenId> b);

}  // namespace strop
