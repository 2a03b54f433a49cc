#include "capture/stored_tokens.h"

#include <numeric>

#include "base/error.h"

namespace strop {

void require_stored_tokens(const store::Reader& store, const WindowSource& windows, const RowFilter& filter,
                           const Poll& poll) {
  constexpr std::size_t kRowsAtOnce = 1 << 16;
  Window window;
  for (std::uint64_t first = 0; first < store.rows();) {
    store::Labels expected;
    while (expected.tokens.size() < kRowsAtOnce && windows(window)) {
      for (std::size_t i = 0; i < window.ids.size(); ++i) {
        if (!filter.keeps(window.ids[i])) continue;
        expected.tokens.push_back(window.ids[i]);
        expected.documents.push_back(window.document);
        expected.positions.push_back(window.position + static_cast<std::int32_t>(i));
      }
    }
    std::vector<std::int64_t> rows(std::min<std::uint64_t>(expected.tokens.size(), store.rows() - first));
    std::iota(rows.begin(), rows.end(), first);
    const store::Labels found = store.labels(rows, poll);
    const auto begins = [](const auto& start, const auto& all) {
      return std::equal(start.begin(), start.end(), all.begin());
    };
    first += rows.size();
    const bool ends_early = store.finished() && rows.size() < expected.tokens.size();
    if (rows.empty() || ends_early || !begins(found.tokens, expected.tokens) ||
        !begins(found.documents, expected.documents) || !begins(found.positions, expected.positions)) {
      fail(
          "{}: this store holds other tokens than the input gives now, so the tokenizer has changed. Use the same one, "
          "or another folder",
          store.folder().string());
    }
  }
}

}  // namespace strop
