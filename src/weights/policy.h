#pragma once

#include <array>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "weights/format.h"
#include "weights/kv_policy.h"
#include "weights/tensor_class.h"

namespace strop {

class Json;

/// Which format each matrix, and the KV cache, is held in. docs/reference/policies.md has the syntax.
class Policy {
 public:
  /// Takes the values of `--weights` and `--kv`. `weights` is a list such as "q4,sliding_attention=q8,layers.0.*=q6",
  /// a file whose name ends in .json, or JSON text. A `kv` that is not empty replaces the policy's own.
  Policy(std::string_view weights, std::string_view kv);
  /// A policy that is part of another document.
  static Policy from_json(const Json& document);

  /// `stored` is the checkpoint's format, which "exact" keeps.
  WeightFormat format(const MatrixRole& matrix, WeightFormat stored) const;
  /// By default f32 if every weight is exact, else f16.
  KvPolicy kv() const { return {kv_, is_exact() ? KvFormat::kF32 : KvFormat::kF16}; }
  /// Whether it rounds nothing.
  bool is_exact() const;

  /// Adds an override, which beats the classes and all earlier overrides. `pattern` is a name or a glob.
  void add_override(std::string pattern, WeightFormat format);
  /// Refuses an override that matches none of a model's matrices: it is surely a slip.
  void require_overrides_match(std::span<const MatrixRole> matrices) const;
  /// The text of a policy file. It is also a valid `weights`.
  std::string to_json() const;

 private:
  /// A format, or none for the checkpoint's own.
  struct Choice {
    std::optional<WeightFormat> format;
  };
  struct Override {
    std::string pattern;
    Choice choice;
  };

  Policy() = default;
  void read_list(std::string_view list);
  void read_document(const Json& document);
  void set_classes(std::string_view key, Choice choice);
  Choice choose(const MatrixRole& matrix) const;

  Choice default_;
  std::array<std::optional<Choice>, kTensorClasses> classes_;
  std::vector<Override> overrides_;
  std::string kv_;
};

/// "exact, q8, ...": every format that a policy may name.
std::string weight_format_names();

}  // namespace strop
