#pragma once

#include <memory>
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
  /// them or a scan has no snapshot there. Returns the length that it kept; the caller feeds the rest again.
  int truncate(int wanted);
  /// Lets a recurrent model step back to the present length later. The first snapshot and the latest few are kept.
  void snapshot();

 private:
  friend class Session;
  /// Recurrent states that serve any length in a range.
  struct Snapshot {
    std::shared_ptr<const Sequence> states;  ///< it has no tokens and no pages
    int shortest;
    int longest;
  };

  void swap(Sequence& other) noexcept;
  Snapshot save_states() const;
  void restore_states(const Snapshot& snapshot);
  /// The one that gets closest to `wanted` tokens, or null.
  const Snapshot* snapshot_for(int wanted) const;

  Session* session_ = nullptr;
  int slot_ = 0;  ///< the back end's name for its caches
  std::vector<TokenId> tokens_;
  int furthest_ = 0;                 ///< positions that any run may have written, an interrupted one included
  int shortest_ = 0;                 ///< the least length that its recurrent states can step back to by themselves
  std::vector<Snapshot> snapshots_;  ///< by length
};

/// How many tokens the two have in common at their start.
int shared_length(std::span<const TokenId> a, std::span<const TokenId> b);

}  // namespace strop
