#include "models/config.h"

#include "base/error.h"

namespace strop {

int dimension(const Json& value, int fallback) { return value.integer_or(fallback, 1, kMaxDimension); }

void require_modest_table(const Json& key, std::int64_t rows, int width) {
  constexpr std::int64_t kMostValues = 1 << 25;
  if (rows <= kMostValues / width) return;
  key.reject(fmt::format("asks for a computed table of {} by {} values, and the limit is {} in all", rows, width,
                         kMostValues));
}

int dimension_product(const Json& key, int a, int b) {
  if (std::int64_t{a} * b > kMaxDimension)
    key.reject(fmt::format("makes a width of {} times {}, and the limit is {}", a, b, kMaxDimension));
  return a * b;
}

void require_default(const Json& value, std::string_view expected) {
  if (value.is_null() || value.dump() == expected) return;
  if (const Json wanted = Json::parse(expected, ""); value.is_number() && wanted.is_number()) {
    if (value.number() == wanted.number()) return;
  }
  value.reject(fmt::format("is {}, but Strop runs this architecture only with {}", value.dump(), expected));
}

double positive_number(const Json& value, double fallback) {
  const double number = value.number_or(fallback);
  if (number < 1e-30 || number > 1e30) value.reject(fmt::format("must be from 1e-30 to 1e30, found {}", number));
  return number;
}

float epsilon(const Json& value, double fallback) {
  return value.number_or(fallback) == 0 ? 0.0F : static_cast<float>(positive_number(value, fallback));
}

Activation activation(const Json& value, const char* fallback) {
  const std::string name = value.string_or(fallback);
  if (name == "silu" || name == "swish") return Activation::kSilu;
  if (name == "gelu") return Activation::kGelu;
  if (name == "gelu_new" || name == "gelu_pytorch_tanh" || name == "gelu_fast") return Activation::kGeluTanh;
  if (name == "relu") return Activation::kRelu;
  value.reject(
      fmt::format("is \"{}\"; Strop runs silu, swish, gelu, gelu_new, gelu_pytorch_tanh, gelu_fast and relu", name));
}

}  // namespace strop
