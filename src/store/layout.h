#pragma once

#include <optional>
#include <string>

#include "strop/store.h"

namespace strop::store {

/// Settings by which a capture describes its rows, and which the store heeds.
constexpr const char* kContextSetting = "context";
/// Captures from before version 2 lack it.
constexpr const char* kTokenHashSetting = "token_hash";

/// The most rows that a window of a capture has. None for a store from another writer.
std::optional<std::int32_t> window_rows(const Layout& layout);

/// Checks every limit, chooses `shard_rows` if it is 0, and puts the rest in the form that a manifest gives back.
/// Errors start with `source`.
Layout checked_layout(Layout layout, const std::string& source);

/// The first way in which two checked layouts differ, such as `dtype is f16, not q8`.
std::optional<std::string> layout_difference(const Layout& found, const Layout& expected);

}  // namespace strop::store
