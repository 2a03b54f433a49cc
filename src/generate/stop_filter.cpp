#include "generate/stop_filter.h"

#include <algorithm>
#include <utility>

namespace strop {
namespace {

// Where the longest ending of `text` that begins `stop` starts; text.size() if there is none.
std::size_t start_of_partial_match(std::string_view text, std::string_view stop) {
  std::size_t start = text.size() - std::min(text.size(), stop.size());
  while (!stop.starts_with(text.substr(start))) ++start;
  return start;
}

}  // namespace

std::string StopFilter::push(std::string_view piece) {
  if (stopped()) return {};
  held_ += piece;
  std::size_t match = std::string::npos;
  for (const std::string& stop : stops_) {
    const std::size_t start = held_.find(stop);
    if (start < match) found_ = stop;
    match = std::min(match, start);
  }
  if (stopped()) {
    held_.resize(match);
    return finish();
  }
  std::size_t safe = held_.size();
  for (const std::string& stop : stops_) safe = std::min(safe, start_of_partial_match(held_, stop));
  std::string released = held_.substr(0, safe);
  held_.erase(0, safe);
  return released;
}

std::string StopFilter::finish() { return std::exchange(held_, {}); }

}  // namespace strop
