#pragma once

#include <deque>
#include <functional>
#include <set>
#include <string_view>
#include <unordered_map>

#include "strop/translate.h"

namespace strop {

/// Finds the terms of a glossary, which must outlive it.
class TermFinder {
 public:
  /// Throws Error for an empty term or translation, and for a term with two translations.
  explicit TermFinder(const Glossary& glossary);

  /// Reports whole words from left to right, the longest term at each place.
  void find(std::string_view text,
            const std::function<void(std::size_t begin, std::size_t end, std::string_view translation)>& found) const;

 private:
  std::deque<std::string> other_forms_;
  std::unordered_map<std::string_view, std::string_view> translations_;
  std::set<std::size_t, std::greater<>> sizes_;
};

}  // namespace strop
