#include "tokenizer/charsmap.h"

#include <cstring>

#include "base/json.h"
#include "text/utf8.h"

namespace strop {
namespace {

constexpr std::uint32_t kIsLeaf = 1U << 31;
constexpr std::uint32_t kHasLeaf = 1U << 8;

std::uint32_t label(std::uint32_t unit) { return unit & (kIsLeaf | 0xFF); }
std::uint32_t children_offset(std::uint32_t unit) { return (unit >> 10) << ((unit & (1U << 9)) != 0 ? 8 : 0); }

std::string decode_base64(const Json& value) {
  constexpr std::string_view kDigits = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  std::string_view text = value.string();
  while (text.ends_with('=')) text.remove_suffix(1);
  std::string bytes;
  std::uint32_t bits = 0;
  int count = 0;
  for (const char c : text) {
    const std::size_t digit = kDigits.find(c);
    if (digit == std::string_view::npos) value.reject("is not base64. Download the file again");
    bits = bits << 6 | digit;
    count += 6;
    if (count >= 8) {
      count -= 8;
      bytes += static_cast<char>(bits >> count);
    }
  }
  return bytes;
}

}  // namespace

Charsmap::Charsmap(const Json& base64)
    : Charsmap(decode_base64(base64), [&] { base64.reject("is a damaged character map. Download the file again"); }) {}

Charsmap::Charsmap(std::string_view bytes, const std::function<void()>& refuse) {
  const auto require = [&](bool holds) {
    if (!holds) refuse();
  };
  std::uint32_t trie_size = 0;
  require(bytes.size() >= sizeof trie_size);
  std::memcpy(&trie_size, bytes.data(), sizeof trie_size);
  require(trie_size > 0 && trie_size % 4 == 0 && trie_size <= bytes.size() - sizeof trie_size);
  units_.resize(trie_size / 4);
  std::memcpy(units_.data(), bytes.data() + sizeof trie_size, trie_size);
  pool_ = bytes.substr(sizeof trie_size + trie_size);
  require(is_utf8(pool_));

  constexpr std::size_t kMaxReplacement = 256;
  for (std::size_t node = 0; node < units_.size(); ++node) {
    if ((units_[node] & (kIsLeaf | kHasLeaf)) != kHasLeaf) continue;
    const std::size_t leaf = node ^ children_offset(units_[node]);
    require(leaf < units_.size());
    const std::size_t start = units_[leaf] & ~kIsLeaf;
    require(start < pool_.size() && !is_continuation_byte(pool_[start]));
    require(std::strlen(pool_.c_str() + start) <= kMaxReplacement);
  }
}

std::optional<std::string_view> Charsmap::find(std::string_view text) const {
  std::size_t node = children_offset(units_[0]);
  for (const unsigned char byte : text) {
    node ^= byte;
    if (byte == 0 || node >= units_.size() || label(units_[node]) != byte) break;
    const std::uint32_t unit = units_[node];
    node ^= children_offset(unit);
    if ((unit & kHasLeaf) != 0) return pool_.c_str() + (units_[node] & ~kIsLeaf);
  }
  return std::nullopt;
}

}  // namespace strop
