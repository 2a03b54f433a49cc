#pragma once

#include "base/json.h"
#include "program/activation.h"

namespace strop {

/// The largest size, count or length that a config may give.
constexpr int kMaxDimension = 1 << 24;

int dimension(const Json& value, int fallback);
/// For a table that is computed while loading, and so may be far larger than the files. Blames `key`.
void require_modest_table(const Json& key, std::int64_t rows, int width);
/// a * b, which `key` must keep within kMaxDimension.
int dimension_product(const Json& key, int a, int b);
/// For a key that changes the result in a way that Strop does not run: it must be null or, as JSON text, `expected`.
void require_default(const Json& value, std::string_view expected);
/// A finite number above zero.
double positive_number(const Json& value, double fallback);
/// A norm's epsilon.
float epsilon(const Json& value, double fallback);
/// One of transformers' names, such as "silu".
Activation activation(const Json& value, const char* fallback);

}  // namespace strop
