#include "runtime/prefix_cache.h"

#include <algorithm>

#include "program/cache_size.h"

namespace strop {

int ReuseRule::reusable(std::span<const TokenId> held, std::span<const TokenId> prompt,
                        const std::string& asking_scope) const {
  if (asking_scope != scope) return 0;
  const int shared = shared_length(held, prompt);
  const auto later = ends.upper_bound(shared);
  const int whole = std::max(shared / kPagePositions * kPagePositions, later == ends.begin() ? 0 : *std::prev(later));
  return std::min(whole, static_cast<int>(prompt.size()) - 1);
}

void ReuseRule::inherit(const ReuseRule& other, int shared) {
  ends.insert(other.ends.begin(), other.ends.upper_bound(shared));
}

bool PrefixCache::Entry::covers(const Entry& other) const {
  const int length = other.sequence.length();
  return rule.scope == other.rule.scope && shared_length(sequence.tokens(), other.sequence.tokens()) == length &&
         sequence.keepable(length) == length;
}

int PrefixCache::find(std::span<const TokenId> prompt, const std::string& scope) const {
  int longest = 0;
  for (const Entry& entry : entries_) longest = std::max(longest, entry.reusable(prompt, scope));
  return longest;
}

Sequence PrefixCache::take(std::span<const TokenId> prompt, ReuseRule& rule) {
  const int length = find(prompt, rule.scope);
  if (length == 0) return {};
  const auto entry =
      std::ranges::find_if(entries_, [&](const Entry& any) { return any.reusable(prompt, rule.scope) == length; });
  rule.inherit(entry->rule, length);
  Sequence sequence;
  if (length == entry->sequence.length()) {
    // A chat goes on in place, and what it gives back will cover this entry.
    sequence = std::move(entry->sequence);
    entries_.erase(entry);
  } else {
    sequence = entry->sequence.fork();
    sequence.truncate(length);
    entries_.splice(entries_.begin(), entries_, entry);
  }
  return sequence;
}

void PrefixCache::add(Sequence sequence, ReuseRule rule) {
  if (sequence.length() == 0) return;
  entries_.push_front({std::move(sequence), std::move(rule)});
  for (auto other = std::next(entries_.begin()); other != entries_.end();) {
    Entry& added = entries_.front();
    // If any beginning of another entry were merged with it, the number of entries would confirm a guess.
    const bool is_longer = other->covers(added) && other->rule.ends.contains(added.sequence.length());
    if (is_longer) std::swap(added, *other);
    if (is_longer || added.covers(*other)) {
      added.rule.inherit(other->rule, other->sequence.length());
      other = entries_.erase(other);
    } else {
      ++other;
    }
  }
}

bool PrefixCache::evict() {
  if (entries_.empty()) return false;
  entries_.pop_back();
  return true;
}

}  // namespace strop
