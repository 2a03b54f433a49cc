#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace strop {

/// Some rows of a tap, for an edit's function to change in place.
struct EditRows {
  std::string_view tap;            ///< with the layer in place of `*`
  std::span<const int> positions;  ///< of the rows, ascending
  /// [positions, width], or for attention scores and patterns [heads, positions, keys]. Only the edit's heads count.
  std::span<const std::size_t> shape;
  std::span<float> values;  ///< row-major
};

/// A change to a tap's values, which everything after the tap sees: see docs/guide/edits.md.
struct Edit {
  enum class Kind { kAdd, kSet, kScale };

  std::string tap;  ///< `*` stands for every layer
  Kind kind = Kind::kAdd;
  std::vector<float> value{};        ///< one number, one row, or a row for each position
  std::vector<std::size_t> shape{};  ///< of `value`; may stay empty for a number or one row
  /// A negative one counts back from the end of the prompt. None: every token, generated ones included.
  std::optional<std::vector<int>> positions{};
  std::optional<std::vector<int>> heads{};  ///< none: the whole row
  /// Takes the place of `kind` and `value`. It gets the rows of one pass at a time, may get a row again, and runs on
  /// any thread that is waiting for the model. A std::exception from it ends only the call that gave the edit.
  std::function<void(const EditRows&)> function{};
};

}  // namespace strop
