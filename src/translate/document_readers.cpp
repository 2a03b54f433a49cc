#include "translate/document_readers.h"

#include <algorithm>

#include "base/error.h"
#include "base/json.h"

namespace strop::documents {

Pattern fixed_pattern(std::string_view expression) {
  return regex_pattern(expression, Json::parse("null", "the pattern for markup"));
}

bool is_found(const Pattern& pattern, std::string_view text) {
  bool found = false;
  pattern(text, [&](std::size_t /*begin*/, std::size_t /*end*/) { found = true; });
  return found;
}

void add_text_around(std::string_view source, std::size_t begin, std::size_t end, const Pattern& pattern,
                     const std::function<Part(std::size_t begin, std::size_t end)>& classify,
                     std::vector<Part>& parts) {
  std::size_t done = begin;
  pattern(source.substr(begin, end - begin), [&](std::size_t first, std::size_t last) {
    if (begin + first > done) parts.push_back({Part::Kind::kText, done, begin + first});
    parts.push_back(classify(begin + first, begin + last));
    done = begin + last;
  });
  if (end > done) parts.push_back({Part::Kind::kText, done, end});
}

void reject_line(std::string_view source, std::size_t offset, std::string_view problem) {
  fail("line {} {}", 1 + std::ranges::count(source.substr(0, offset), '\n'), problem);
}

}  // namespace strop::documents
