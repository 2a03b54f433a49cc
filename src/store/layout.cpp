#include "store/layout.h"

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <set>

#include "base/error.h"
#include "base/json.h"
#include "base/json_writer.h"
#include "store/q8.h"
#include "store/shard.h"

namespace strop::store {
namespace {

constexpr std::array kDtypeNames = {"f32", "f16", "bf16", "q8"};
constexpr std::size_t kMaxTaps = 16384;
constexpr std::size_t kMaxNameBytes = 256;
constexpr std::size_t kMaxWidth = 1U << 24;
constexpr std::size_t kUsualShardBytes = 32U << 20;
constexpr std::size_t kMaxShardBytes = 4ULL << 30;

std::string as_utf8(const std::string& text) { return Json::parse(compact_json(text), "text").string(); }

void check_taps(const Layout& layout, const std::string& source) {
  if (layout.taps.empty() || layout.taps.size() > kMaxTaps) {
    fail("{}: a store needs from 1 to {} taps, found {}", source, kMaxTaps, layout.taps.size());
  }
  std::set<std::string_view> seen;
  for (const auto& [name, width] : layout.taps) {
    if (name.empty() || name.size() > kMaxNameBytes || as_utf8(name) != name) {
      fail("{}: a tap's name must be 1 to {} bytes of UTF-8, found {:.80}", source, kMaxNameBytes, compact_json(name));
    }
    if (name.starts_with(kReservedPrefix) || name == "__metadata__") {
      fail("{}: the tap name {} is reserved. Choose another", source, name);
    }
    if (!seen.insert(name).second) fail("{}: tap {} is named twice", source, name);
    const std::size_t limit = layout.dtype == Dtype::kQ8 ? Q8Row::kMaxWidth : kMaxWidth;
    if (width < 1 || width > limit) {
      fail("{}: the width of tap {} must be from 1 to {} in {}, found {}", source, name, limit,
           dtype_name(layout.dtype), width);
    }
  }
}

// What must be equal, as text.
std::vector<std::pair<std::string, std::string>> layout_facts(const Layout& layout, const Layout& other) {
  std::map<std::string, std::string> settings;
  for (const auto& [key, value] : other.settings) settings[key] = "absent";
  for (const auto& [key, value] : layout.settings) settings[key] = compact_json(value);
  std::vector<std::pair<std::string, std::string>> facts{{"dtype", dtype_name(layout.dtype)}};
  for (const auto& [key, value] : settings) facts.emplace_back("setting " + key, value);
  facts.emplace_back("number of taps", std::to_string(layout.taps.size()));
  for (std::size_t i = 0; i < layout.taps.size(); ++i) {
    facts.emplace_back(fmt::format("tap {}", i),
                       fmt::format("{} of width {}", layout.taps[i].name, layout.taps[i].width));
  }
  std::string tokens;
  for (const std::int32_t token : layout.special_tokens)
    tokens += fmt::format("{}{}", tokens.empty() ? "" : " ", token);
  facts.emplace_back("list of special tokens", "[" + tokens + "]");
  facts.emplace_back("part", layout.part ? fmt::format("{}/{}", layout.part->index, layout.part->count) : "the whole");
  facts.emplace_back("number of rows in a shard", std::to_string(layout.shard_rows));
  return facts;
}

}  // namespace

Dtype parse_dtype(std::string_view name) {
  const auto* found = std::find(kDtypeNames.begin(), kDtypeNames.end(), name);
  if (found == kDtypeNames.end()) fail("unknown dtype \"{:.40}\". A store holds f32, f16, bf16 or q8", name);
  return static_cast<Dtype>(found - kDtypeNames.begin());
}

const char* dtype_name(Dtype dtype) { return kDtypeNames.at(static_cast<std::size_t>(dtype)); }

std::size_t row_bytes(Dtype dtype, std::size_t width) {
  return dtype == Dtype::kQ8 ? Q8Row(width).bytes() : width * (dtype == Dtype::kF32 ? 4 : 2);
}

Layout checked_layout(Layout layout, const std::string& source) {
  check_taps(layout, source);
  if (layout.part && (layout.part->index < 0 || layout.part->index >= layout.part->count)) {
    fail("{}: there is no part {} of {}: parts are numbered from 0", source, layout.part->index, layout.part->count);
  }
  std::size_t tap_bytes = 0;
  for (const Tap& tap : layout.taps) tap_bytes += row_bytes(layout.dtype, tap.width);
  if (layout.shard_rows == 0) {
    layout.shard_rows = std::bit_floor(std::clamp<std::size_t>(kUsualShardBytes / tap_bytes, 1, 65536));
  }
  if (layout.shard_rows > kMaxShardBytes / (tap_bytes + kLabelBytes)) {
    fail("{}: a shard of {} rows of {} bytes would pass 4 GiB. Put fewer rows in a shard", source, layout.shard_rows,
         tap_bytes + kLabelBytes);
  }

  std::map<std::string, std::string> settings;
  for (const auto& [key, value] : layout.settings) settings[as_utf8(key)] = as_utf8(value);
  layout.settings = std::move(settings);
  const std::set<std::int32_t> tokens(layout.special_tokens.begin(), layout.special_tokens.end());
  layout.special_tokens.assign(tokens.begin(), tokens.end());
  return layout;
}

std::optional<std::string> layout_difference(const Layout& found, const Layout& expected) {
  const auto ours = layout_facts(found, expected);
  const auto theirs = layout_facts(expected, found);
  const auto [a, b] = std::mismatch(ours.begin(), ours.end(), theirs.begin(), theirs.end());
  if (a == ours.end()) return std::nullopt;
  return fmt::format("{} is {:.400}, not {:.400}", a->first, a->second, b->second);
}

std::optional<std::int32_t> window_rows(const Layout& layout) {
  const auto context = layout.settings.find(kContextSetting);
  if (context == layout.settings.end() || !layout.settings.contains("weights_hash")) return std::nullopt;
  std::int32_t rows = 0;
  std::from_chars(context->second.data(), context->second.data() + context->second.size(), rows);
  return rows > 0 ? std::optional(rows) : std::nullopt;
}

std::uint64_t estimate_bytes(const Layout& layout, std::uint64_t rows) {
  return ShardFormat(checked_layout(layout, "store")).total_bytes(rows);
}

}  // namespace strop::store
