#pragma once

#include <cstdint>
#include <list>
#include <optional>
#include <set>
#include <span>
#include <unordered_map>
#include <vector>

#include "strop/poll.h"
#include "strop/tokenizer.h"
#include "weights/row_table.h"

namespace strop {

/// Keeps some of a table's rows in memory: a hot set of the most used, and the most recent of the others. The rest
/// are read from the file. What it holds never changes a result. Not thread-safe.
class RowCache {
 public:
  /// In rows.
  struct Capacity {
    int hot;
    int recent;
  };
  /// The hot set has `hot` rows, or what 64 MB hold. The recent rows take 32 MB.
  static Capacity capacity_for(const RowTable& table, std::optional<int> hot);

  struct Statistics {
    std::uint64_t hot_hits = 0;
    std::uint64_t recent_hits = 0;
    std::uint64_t misses = 0;
  };

  RowCache(const RowTable& table, Capacity capacity);

  /// Reads the most frequent tokens of `sample` into the hot set for good. Places that are left over are still
  /// learned in use. Call it before any lookup.
  void pin_frequent(std::span<const TokenId> sample, const Poll& poll = {});
  /// Starts the disk on the rows that are not held, so that their reads overlap.
  void prefetch(std::span<const TokenId> tokens) const;
  /// Writes each token's row.
  void look_up(std::span<const TokenId> tokens, float* out);

  const RowFile& file() const { return file_; }
  const Statistics& statistics() const { return statistics_; }
  /// Of the rows held now, and of the bookkeeping.
  std::size_t resident_bytes() const { return bytes_with(file_.table(), held_.size()); }
  /// What resident_bytes() can grow to.
  static std::size_t most_bytes(const RowTable& table, Capacity capacity);

 private:
  struct Row {
    std::vector<std::byte> bytes;
    bool hot = false;
    std::list<TokenId>::iterator place;  ///< in recent_, unless hot
  };

  static std::size_t bytes_with(const RowTable& table, std::size_t rows);
  void require_row(TokenId token) const;
  Row& load(TokenId token);
  const Row& use(TokenId token);
  void count_use(TokenId token);
  bool admit(TokenId token);

  RowFile file_;
  Capacity capacity_;  ///< less the pinned rows
  std::unordered_map<TokenId, Row> held_;
  std::list<TokenId> recent_;  ///< newest first
  std::vector<std::uint32_t> uses_;
  std::uint32_t uses_since_halving_ = 0;
  /// The hot rows that are not pinned, least used first. A count may lag behind uses_, so that a hit costs nothing.
  std::set<std::pair<std::uint32_t, TokenId>> learned_;
  Statistics statistics_;
};

}  // namespace strop
