#include "text/mixed_text.h"

#include <algorithm>
#include <utility>

namespace strop {

MixedText MixedText::own(std::string bytes) {
  MixedText text;
  text.bytes_ = std::move(bytes);
  return text;
}

MixedText MixedText::given(std::string bytes) {
  MixedText text = own(std::move(bytes));
  text.mark_given(0, text.bytes_.size());
  return text;
}

bool MixedText::has_given(std::size_t begin, std::size_t end) const {
  const auto range = first_range_past(begin);
  return begin < end && range != given_.end() && range->begin < end;
}

MixedText MixedText::part(std::string_view stretch) const {
  MixedText result;
  result.append(*this, stretch);
  return result;
}

void MixedText::append(const MixedText& source, std::string_view stretch) {
  const auto begin = static_cast<std::size_t>(stretch.data() - source.bytes_.data());
  const std::size_t end = begin + stretch.size();
  for (auto range = source.first_range_past(begin); range != source.given_.end() && range->begin < end; ++range) {
    mark_given(bytes_.size() + std::max(range->begin, begin) - begin,
               bytes_.size() + std::min(range->end, end) - begin);
  }
  bytes_ += stretch;
}

void MixedText::append_for(const MixedText& source, std::string_view stretch, std::string_view bytes) {
  const auto begin = static_cast<std::size_t>(stretch.data() - source.bytes_.data());
  if (source.has_given(begin, begin + stretch.size())) mark_given(bytes_.size(), bytes_.size() + bytes.size());
  bytes_ += bytes;
}

std::vector<MixedText::Range>::const_iterator MixedText::first_range_past(std::size_t position) const {
  return std::ranges::upper_bound(given_, position, {}, &Range::end);
}

void MixedText::mark_given(std::size_t begin, std::size_t end) {
  if (begin == end) return;
  if (!given_.empty() && given_.back().end == begin) {
    given_.back().end = end;
  } else {
    given_.push_back({begin, end});
  }
}

}  // namespace strop
