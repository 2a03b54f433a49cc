#include "tokenizer/trie.h"

#include <algorithm>
#include <queue>
#include <span>

namespace strop {

Trie::Trie(std::vector<Entry> entries) : labels_(1, '\0') {
  std::ranges::stable_sort(entries, {}, &Entry::key);
  struct Node {
    std::span<const Entry> entries;  // Those whose first `depth` bytes lead here.
    std::size_t depth;
  };
  std::queue<Node> waiting;
  for (waiting.push({entries, 0}); !waiting.empty(); waiting.pop()) {
    const auto [below, depth] = waiting.front();
    std::size_t i = 0;
    while (i < below.size() && below[i].key.size() == depth) ++i;
    values_.push_back(i > 0 ? below[i - 1].value : -1);
    first_child_.push_back(static_cast<std::uint32_t>(labels_.size()));
    while (i < below.size()) {
      const std::size_t first = i;
      const char label = below[i].key[depth];
      while (i < below.size() && below[i].key[depth] == label) ++i;
      labels_ += label;
      waiting.push({below.subspan(first, i - first), depth + 1});
    }
  }
  first_child_.push_back(static_cast<std::uint32_t>(labels_.size()));
}

}  // namespace strop
