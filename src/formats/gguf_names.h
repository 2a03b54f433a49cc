#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

// What the names of GGUF files say: which model they hold, and which part of it.
namespace strop {

/// A name such as "model-00002-of-00003.gguf".
struct GgufPart {
  static std::optional<GgufPart> of(std::string_view name);
  /// The name of a part, counted from 1.
  std::string sibling(int other) const;

  std::string stem;
  int number;
  int count;
};

/// The names of all parts, the first one first; just `name` if it is not split.
std::vector<std::string> gguf_parts(const std::string& name);

/// Whether the files of a folder or repository hold a model as GGUF, and none as safetensors.
bool has_only_gguf(const std::vector<std::string>& names);

/// The first part of the model that `tag` picks among such files. A tag is a file's name, or the end of one, such as
/// "Q4_K_M". Without a tag it is the only model, or else the Q4_K_M. `where` names the files in errors.
std::string choose_gguf(const std::vector<std::string>& names, const std::string& tag, const std::string& where);

}  // namespace strop
