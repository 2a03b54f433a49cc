#include "weights/row_cache.h"

#include <algorithm>
#include <utility>

#include "base/error.h"

namespace strop {
namespace {

constexpr std::size_t kHotBytes = 64'000'000;
constexpr std::size_t kRecentBytes = 32'000'000;
// A row's nodes in the map and in the list or set, with the allocator's headers.
constexpr std::size_t kRowOverheadBytes = 144;
// Counts are halved this often, so that the hot set follows a change of language or subject.
constexpr std::uint32_t kUsesBetweenHalvings = 1U << 20;

}  // namespace

RowCache::Capacity RowCache::capacity_for(const RowTable& table, std::optional<int> hot) {
  if (hot && *hot < 0) fail("the hot set of per-layer embeddings needs 0 rows or more, found {}", *hot);
  const auto rows_in = [&](std::size_t bytes) {
    return static_cast<int>(bytes / (table.row_bytes() + kRowOverheadBytes));
  };
  const int hot_rows = std::min(hot.value_or(rows_in(kHotBytes)), table.rows);
  return {hot_rows, std::min(rows_in(kRecentBytes), table.rows - hot_rows)};
}

std::size_t RowCache::bytes_with(const RowTable& table, std::size_t rows) {
  return rows * (table.row_bytes() + kRowOverheadBytes) + table.rows * sizeof(std::uint32_t);
}

std::size_t RowCache::most_bytes(const RowTable& table, Capacity capacity) {
  return bytes_with(table, capacity.hot + capacity.recent);
}

RowCache::RowCache(const RowTable& table, Capacity capacity) : file_(table), capacity_(capacity), uses_(table.rows) {}

void RowCache::require_row(TokenId token) const {
  const RowTable& table = file_.table();
  if (token >= 0 && token < table.rows) return;
  fail("token id {} has no row among the {} of {}. Use the model's own tokenizer", token, table.rows, table.role.name);
}

RowCache::Row& RowCache::load(TokenId token) {
  std::vector<std::byte> bytes(file_.table().row_bytes());
  file_.read(token, 1, bytes.data());
  return held_[token] = {std::move(bytes)};
}

void RowCache::pin_frequent(std::span<const TokenId> sample, const Poll& poll) {
  std::vector<std::size_t> counts(uses_.size());
  std::vector<TokenId> tokens;
  for (const TokenId token : sample) {
    require_row(token);
    if (counts[token]++ == 0) tokens.push_back(token);
  }
  std::ranges::stable_sort(tokens, std::greater{}, [&](TokenId token) { return counts[token]; });
  tokens.resize(std::min<std::size_t>(tokens.size(), capacity_.hot));
  std::ranges::sort(tokens);
  prefetch(tokens);
  for (const TokenId token : tokens) {
    if (poll) poll();
    load(token).hot = true;
    --capacity_.hot;
  }
}

void RowCache::prefetch(std::span<const TokenId> tokens) const {
  std::vector<TokenId> missing;
  std::ranges::copy_if(tokens, std::back_inserter(missing), [&](TokenId token) { return !held_.contains(token); });
  std::ranges::sort(missing);
  missing.erase(std::unique(missing.begin(), missing.end()), missing.end());
  for (const TokenId token : missing) {
    require_row(token);
    file_.prefetch(token);
  }
}

void RowCache::count_use(TokenId token) {
  ++uses_[token];
  if (++uses_since_halving_ < kUsesBetweenHalvings) return;
  uses_since_halving_ = 0;
  for (std::uint32_t& uses : uses_) uses /= 2;
  for (const auto& [uses, hot] : std::exchange(learned_, {})) learned_.emplace(uses_[hot], hot);
}

// Gives the token a place in the hot set if there is one, or if it has been used more than the least used row there.
bool RowCache::admit(TokenId token) {
  while (std::cmp_equal(learned_.size(), capacity_.hot)) {
    if (learned_.empty() || learned_.begin()->first >= uses_[token]) return false;
    const auto [counted, least] = learned_.extract(learned_.begin()).value();
    if (counted != uses_[least]) {
      learned_.emplace(uses_[least], least);
    } else {
      Row& row = held_.at(least);
      row.hot = false;
      row.place = recent_.insert(recent_.end(), least);
    }
  }
  learned_.emplace(uses_[token], token);
  return true;
}

const RowCache::Row& RowCache::use(TokenId token) {
  require_row(token);
  count_use(token);
  const auto found = held_.find(token);
  const bool held = found != held_.end();
  Row& row = held ? found->second : load(token);
  ++(row.hot ? statistics_.hot_hits : held ? statistics_.recent_hits : statistics_.misses);
  if (row.hot) return row;
  if (held) recent_.erase(row.place);
  row.hot = admit(token);
  if (!row.hot) row.place = recent_.insert(recent_.begin(), token);
  return row;
}

void RowCache::look_up(std::span<const TokenId> tokens, float* out) {
  const RowTable& table = file_.table();
  if (tokens.size() > 1) prefetch(tokens);
  for (const TokenId token : tokens) {
    table.unpack(use(token).bytes.data(), out);
    out += table.width;
    for (; std::cmp_greater(recent_.size(), capacity_.recent); recent_.pop_back()) held_.erase(recent_.back());
  }
}

}  // namespace strop
