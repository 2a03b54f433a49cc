#include "runtime/steering.h"

#include "base/error.h"
#include "formats/vector_file.h"

namespace strop {

std::vector<Edit> steering_edits(const std::string& source, double scale) {
  constexpr std::string_view kDirection = "direction.";
  std::error_code unreadable;
  const std::size_t equals = std::filesystem::exists(source, unreadable) ? std::string::npos : source.find('=');
  const bool names_tap = equals != std::string::npos;
  const std::string file = names_tap ? source.substr(equals + 1) : source;
  std::vector<NamedFloats> vectors = read_vector_file(file);
  if (vectors.empty()) fail("{}: it holds no vector", file);
  if (names_tap && vectors.size() > 1)
    fail("{}: it holds {} vectors. Name each after its tap, and give the file without TAP=", file, vectors.size());

  std::vector<Edit> edits;
  for (NamedFloats& vector : vectors) {
    std::string tap = names_tap ? source.substr(0, equals) : vector.name;
    if (tap.empty()) fail("{}: it does not say where its vector goes. Give it as TAP=FILE", file);
    if (tap.starts_with(kDirection)) tap = fmt::format("blocks.{}.hook_resid_post", tap.substr(kDirection.size()));
    for (float& value : vector.values) value *= static_cast<float>(scale);
    edits.push_back({.tap = tap, .kind = Edit::Kind::kAdd, .value = std::move(vector.values), .shape = vector.shape});
  }
  return edits;
}

}  // namespace strop
