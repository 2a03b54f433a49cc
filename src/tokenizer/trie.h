#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace strop {

/// Finds the keys with which a text starts.
class Trie {
 public:
  struct Entry {
    std::string_view key;
    int value;  // Not negative.
  };

  /// Empty keys are left out. Where a key repeats, the later entry wins.
  explicit Trie(std::vector<Entry> entries = {});

  bool empty() const { return labels_.size() == 1; }

  /// Calls `visit(size, value)` for each key that is a prefix of `text`, shortest first.
  template <class Visit>
  void for_each_prefix(std::string_view text, Visit visit) const {
    const std::string_view labels = labels_;
    std::size_t node = 0;
    for (std::size_t size = 1; size <= text.size(); ++size) {
      const std::size_t first = first_child_[node];
      const std::size_t child = labels.substr(first, first_child_[node + 1] - first).find(text[size - 1]);
      if (child == std::string_view::npos) return;
      node = first + child;
      if (values_[node] >= 0) visit(size, values_[node]);
    }
  }

 private:
  // Nodes are in breadth-first order, so one node's children end where the next node's begin.
  std::vector<std::uint32_t> first_child_;
  std::string labels_;
  std::vector<int> values_;
};

}  // namespace strop
