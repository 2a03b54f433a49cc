#include "capture/provenance.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "base/digest.h"
#include "base/mapped_file.h"
#include "formats/gguf_file.h"
#include "models/cache_layout.h"
#include "text/utf8.h"
#include "tokenizer/gguf_tokenizer.h"

namespace strop {
namespace {

bool defines_tokens(const std::filesystem::path& file) {
  return file.filename() == "tokenizer.json" || file.extension() == ".model" || file.extension() == ".spm";
}

std::string digest_of(const Checkpoint& checkpoint, const ModelGraph& model, const Poll& poll) {
  constexpr std::size_t kSlice = 32U << 20;
  Digest sum;
  const auto add_mapped = [&](std::span<const std::byte> bytes) {
    for (std::size_t first = 0; first < bytes.size(); first += kSlice) {
      if (poll) poll();
      const auto slice = bytes.subspan(first, std::min(kSlice, bytes.size() - first));
      sum.add(slice);
      MappedFile::release(slice);
    }
  };
  std::string description = checkpoint.config().dump();
  for (const MatrixLayout& matrix : model.graph.matrices) description += info(matrix.format).name;
  sum.add(description);
  for (const auto& [name, tensor] : checkpoint.stored_tensors()) add_mapped(tensor.bytes);
  if (const Adapter* adapter = checkpoint.adapter()) {
    sum.add(adapter->config().dump());
    for (const auto& [name, tensor] : adapter->stored()) add_mapped(tensor.bytes);
  }
  const std::filesystem::path& place = checkpoint.location().tokenizer();
  if (is_gguf_file(place)) {
    if (has_gguf_tokenizer(place)) sum.add(gguf_tokenizer_json(place));
    return sum.hex();
  }
  const std::set<std::filesystem::path> files(std::filesystem::directory_iterator(place), {});
  for (const std::filesystem::path& file : files) {
    if (defines_tokens(file) && std::filesystem::is_regular_file(file)) add_mapped(MappedFile(file).bytes());
  }
  return sum.hex();
}

std::string formats_of(const ModelGraph& model) {
  std::set<std::string> names;
  for (const MatrixLayout& matrix : model.graph.matrices) names.insert(info(matrix.format).name);
  std::string list;
  for (const std::string& name : names) list += (list.empty() ? "" : ",") + name;
  return list;
}

}  // namespace

std::map<std::string, std::string> model_settings(const std::string& name, const Checkpoint& checkpoint,
                                                  const ModelGraph& model, const Poll& poll) {
  // Named so that a difference in the digest, which explains least, is the last to be reported.
  std::map<std::string, std::string> settings{
      {"model", repair_utf8(name)},           {"model_type", model.architecture},
      {"kv", kv_name(model.graph)},           {"weights", repair_utf8(model.weights_name)},
      {"weights_formats", formats_of(model)}, {"weights_hash", digest_of(checkpoint, model, poll)}};
  if (model.long_context && model.long_context->in_use) settings["long_context"] = "true";
  return settings;
}

}  // namespace strop
