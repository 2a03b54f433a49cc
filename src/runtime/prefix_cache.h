#pragma once

#include <list>
#include <set>
#include <span>
#include <string>

#include "runtime/sequence.h"

namespace strop {

/// Who may reuse how much of some tokens.
///
/// If any shared beginning were reused, a client could guess another's prompt token by token, from the count of cached
/// tokens or from the time. So reuse ends only where a page, a message or an earlier request ended.
struct ReuseRule {
  /// Only requests of the same scope share anything. It stands for the client, and for whatever besides the tokens
  /// changed the state.
  std::string scope;
  std::set<int> ends;  ///< the lengths at which a message, a prompt or an answer was whole

  /// How much of `held`, to which this rule belongs, a request for `prompt` may take. It leaves the prompt's last
  /// token, whose logits are needed.
  int reusable(std::span<const TokenId> held, std::span<const TokenId> prompt, const std::string& asking_scope) const;
  /// Takes over another rule's ends, as far as the two have the same tokens.
  void inherit(const ReuseRule& other, int shared);
};

/// The sequences of requests that have ended, for later ones that begin the same way.
class PrefixCache {
 public:
  /// How many tokens take() would give.
  int find(std::span<const TokenId> prompt, const std::string& scope) const;
  /// A sequence with the longest beginning of `prompt` that may be reused. `rule` inherits the ends within it.
  Sequence take(std::span<const TokenId> prompt, ReuseRule& rule);
  void add(Sequence sequence, ReuseRule rule);
  /// Drops the sequence that has been unused for longest. False if there is none.
  bool evict();

  std::size_t size() const { return entries_.size(); }

 private:
  struct Entry {
    Sequence sequence;
    ReuseRule rule;

    int reusable(std::span<const TokenId> prompt, const std::string& scope) const {
      return sequence.keepable(rule.reusable(sequence.tokens(), prompt, scope));
    }
    bool covers(const Entry& other) const;
  };

  std::list<Entry> entries_;  ///< the one last used comes first
};

}  // namespace strop
