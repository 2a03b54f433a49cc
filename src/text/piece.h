#pragma once

#include <algorithm>
#include <cstddef>
#include <functional>
#include <string_view>

namespace strop {

/// A stretch of UTF-8 on its way from the input to the model.
struct Piece {
  std::string_view text;
  /// How many leading bytes stem from the input's very first character. Metaspace's "first" scheme marks only these.
  std::size_t head = 0;

  Piece slice(std::size_t begin, std::size_t end) const {
    return {text.substr(begin, end - begin), std::clamp(head, begin, end) - begin};
  }
};

/// The piece is valid only during the call.
using PieceSink = std::function<void(Piece)>;

}  // namespace strop
