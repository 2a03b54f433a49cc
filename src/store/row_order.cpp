#include "store/row_order.h"

#include <algorithm>
#include <bit>
#include <limits>

#include "base/error.h"
#include "store/layout.h"
#include "store/reader_state.h"

namespace strop::store {
namespace {

// SplitMix64's output function.
std::uint64_t scramble(std::uint64_t x) {
  x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9ULL;
  x = (x ^ x >> 27) * 0x94D049BB133111EBULL;
  return x ^ x >> 31;
}

}  // namespace

// Halves of fewer than four bits mix poorly.
Permutation::Permutation(std::uint64_t size, std::uint64_t seed)
    : size_(size), half_bits_(std::max(4, static_cast<int>(std::bit_width(size) + 1) / 2)) {
  std::uint64_t state = scramble(seed);
  for (std::uint64_t& key : keys_) key = scramble(state += 0x9E3779B97F4A7C15ULL);
}

std::uint64_t Permutation::operator()(std::uint64_t index) const {
  const std::uint64_t mask = (std::uint64_t{1} << half_bits_) - 1;
  do {
    std::uint64_t left = index >> half_bits_;
    std::uint64_t right = index & mask;
    for (const std::uint64_t key : keys_) {
      left ^= scramble(right + key) & mask;
      std::swap(left, right);
    }
    index = left << half_bits_ | right;
  } while (index >= size_);
  return index;
}

RowOrder::RowOrder(const Reader& reader, const BatchOptions& options, const Poll& poll) : size_(reader.rows()) {
  constexpr std::uint64_t kChunk = 1U << 18;
  std::vector<std::uint64_t> left_out;
  for (const std::int64_t row : options.skip_rows) {
    left_out.push_back(static_cast<std::uint64_t>(row));
    if (left_out.back() < size_) continue;
    fail("{}: row {} of skip_rows is out of range: the store has {} rows", reader.folder().string(), row, size_);
  }
  std::vector<std::int32_t> skipped = options.skip_tokens;
  std::sort(skipped.begin(), skipped.end());
  const bool by_token = !skipped.empty();
  const bool by_position = options.min_position > 0;
  const std::int32_t window = window_rows(reader.layout()).value_or(std::numeric_limits<std::int32_t>::max());
  for (std::uint64_t first = 0; (by_token || by_position) && first < size_; first += kChunk) {
    const std::vector<std::int64_t> chunk = rows(first, kChunk);
    std::vector<std::int32_t> tokens;
    std::vector<std::int32_t> positions;
    if (by_token) tokens = reader.state().label<std::int32_t>(kToken, chunk, poll);
    if (by_position) positions = reader.state().label<std::int32_t>(kPosition, chunk, poll);
    for (std::size_t i = 0; i < chunk.size(); ++i) {
      if ((by_token && std::binary_search(skipped.begin(), skipped.end(), tokens[i])) ||
          (by_position && positions[i] >= 0 && positions[i] % window < options.min_position)) {
        left_out.push_back(first + i);
      }
    }
  }
  std::sort(left_out.begin(), left_out.end());
  left_out.erase(std::unique(left_out.begin(), left_out.end()), left_out.end());
  kept_before_ = std::move(left_out);
  for (std::size_t i = 0; i < kept_before_.size(); ++i) kept_before_[i] -= i;
  size_ -= kept_before_.size();
  if (options.seed) permutation_.emplace(size_, *options.seed);
}

std::vector<std::int64_t> RowOrder::rows(std::uint64_t first, std::uint64_t count) const {
  std::vector<std::int64_t> result(std::min(count, size_ - first));
  for (std::size_t i = 0; i < result.size(); ++i) {
    const std::uint64_t kept = permutation_ ? (*permutation_)(first + i) : first + i;
    const auto passed = std::upper_bound(kept_before_.begin(), kept_before_.end(), kept) - kept_before_.begin();
    result[i] = static_cast<std::int64_t>(kept) + passed;
  }
  return result;
}

}  // namespace strop::store
