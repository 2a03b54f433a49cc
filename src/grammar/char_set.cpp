#include "grammar/char_set.h"

#include <unicode/uset.h>

#include <algorithm>
#include <memory>

#include "base/error.h"

namespace strop {

CharSet::CharSet(std::vector<Range> ranges) {
  constexpr Range kSurrogates{0xD800, 0xDFFF};
  std::sort(ranges.begin(), ranges.end());
  std::vector<Range> joined;
  for (const Range& range : ranges) {
    if (joined.empty() || range.first > joined.back().last + 1) joined.push_back(range);
    joined.back().last = std::max(joined.back().last, range.last);
  }
  for (const auto& [first, last] : joined) {
    if (first < kSurrogates.first) ranges_.push_back({first, std::min<char32_t>(last, kSurrogates.first - 1)});
    if (last > kSurrogates.last) ranges_.push_back({std::max<char32_t>(first, kSurrogates.last + 1), last});
  }
}

CharSet CharSet::of(std::u32string_view characters) {
  std::vector<Range> ranges;
  for (const char32_t code : characters) ranges.push_back({code, code});
  return CharSet(std::move(ranges));
}

CharSet CharSet::with_property(std::string_view name) {
  const std::u16string pattern = u"\\p{" + std::u16string(name.begin(), name.end()) + u"}";
  UErrorCode status = U_ZERO_ERROR;
  const std::unique_ptr<USet, void (*)(USet*)> set(
      uset_openPattern(pattern.data(), static_cast<int>(pattern.size()), &status), uset_close);
  if (U_FAILURE(status) != 0) fail("\\p{{{:.40}}} names no Unicode property", name);
  std::vector<Range> ranges;
  for (int i = 0, count = uset_getItemCount(set.get()); i < count; ++i) {
    UChar32 first = 0;
    UChar32 last = 0;
    // The items after the ranges are strings.
    if (uset_getItem(set.get(), i, &first, &last, nullptr, 0, &status) != 0) break;
    ranges.push_back({static_cast<char32_t>(first), static_cast<char32_t>(last)});
  }
  return CharSet(std::move(ranges));
}

CharSet CharSet::operator|(const CharSet& other) const {
  std::vector<Range> both = ranges_;
  both.insert(both.end(), other.ranges_.begin(), other.ranges_.end());
  return CharSet(std::move(both));
}

CharSet CharSet::operator~() const {
  std::vector<Range> gaps;
  char32_t next = 0;
  for (const Range& range : ranges_) {
    if (range.first > next) gaps.push_back({next, range.first - 1});
    next = range.last + 1;
  }
  if (next <= kLast) gaps.push_back({next, kLast});
  return CharSet(std::move(gaps));
}

bool CharSet::contains(char32_t code) const {
  const auto range = std::ranges::lower_bound(ranges_, code, {}, &Range::last);
  return range != ranges_.end() && range->first <= code;
}

}  // namespace strop
