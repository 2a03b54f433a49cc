#pragma once

#include "base/json.h"
#include "program/activation.h"

namespace strop {

/// The largest size, count or length that a config may give.
constexpr int kMaxDimension = 1 << 24;

int dimension(const Json& value, int fallback);
/// A finite number above zero.
double positive_number(const Json& value, double fallback);
/// A norm's epsilon.
float epsilon(const Json& value, double fallback);
/// One of transformers' names, such as "silu".
Activation activation(const Json& value, const char* fallback);

}  // namespace strop
