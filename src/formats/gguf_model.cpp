#include "formats/gguf_model.h"

#include <algorithm>

#include "base/error.h"
#include "formats/gguf_companions.h"
#include "formats/gguf_file.h"
#include "formats/gguf_names.h"
#include "formats/gguf_types.h"
#include "formats/weight_files.h"

namespace strop {
namespace {

void add_gguf_tensors(const GgufHeader& header, const MappedFile& file, TensorMap& stored) {
  std::vector<GgufEntry> entries = header.entries();
  std::ranges::sort(entries, {}, &GgufEntry::offset);
  const std::uint64_t size = file.bytes().size();
  const std::uint64_t room = size - std::min(size, header.data_start());
  std::uint64_t covered = 0;
  for (const GgufEntry& entry : entries) {
    const std::uint64_t bytes = gguf_tensor_bytes(entry, header.file());
    if (entry.offset > room || bytes > room - entry.offset) {
      fail("{}: the file is truncated, perhaps half-downloaded: tensor {} ends past its {} bytes. Download it again",
           header.file(), entry.name, size);
    }
    if (entry.offset < covered) fail("{}: tensor {} overlaps another. Download it again", header.file(), entry.name);
    covered = entry.offset + bytes;
    Tensor tensor{.name = entry.name, .file = header.file(), .shape = entry.shape};
    tensor.offset = header.data_start() + entry.offset;
    tensor.bytes = file.bytes().subspan(tensor.offset, bytes);
    tensor.stamp = file.stamp();
    set_gguf_type(entry.type, tensor);
    if (!stored.emplace(entry.name, std::move(tensor)).second)
      fail("{}: tensor {} appears twice. Download the model again", header.file(), entry.name);
  }
}

void require_gguf_part(const GgufHeader& header, std::size_t index, std::size_t parts) {
  constexpr int kMostParts = 99999;
  const std::size_t number = header.metadata()["split.no"].integer_or(0, 0, kMostParts);
  const std::size_t count = std::max(header.metadata()["split.count"].integer_or(1, 0, kMostParts), 1);
  if (number == index && count == parts) return;
  fail("{}: it is part {} of {} of a split model, so its name must end in -{:05}-of-{:05}.gguf, beside the other parts",
       header.file(), number + 1, count, number + 1, count);
}

void require_gguf_language_model(const GgufHeader& header) {
  const Json& metadata = header.metadata();
  const std::string type = metadata["general.type"].string_or("model");
  if (type == "adapter") {
    fail("{}: this is an adapter in GGUF form. Give the PEFT folder that it was converted from", header.file());
  }
  if (type != "model" || metadata["general.architecture"].string_or("") == "clip") {
    fail("{}: this is not a language model but a companion of one, such as its vision tower. Give the main file",
         header.file());
  }
  if (metadata.contains("prism.hadamard.version")) {
    fail("{}: its weights are Hadamard-rotated, which Strop does not undo. Use another quantisation", header.file());
  }
}

}  // namespace

GgufModel read_gguf_model(const std::filesystem::path& first_part, MappedFiles& files) {
  GgufModel model;
  Json metadata;
  const std::vector<std::string> parts = gguf_parts(first_part.string());
  for (std::size_t index = 0; index < parts.size(); ++index) {
    if (!has_entry(parts[index])) {
      fail("{}: this part is missing, and the model is split into {}. Download it", parts[index], parts.size());
    }
    const MappedFile& file = files.add(parts[index]);
    const GgufHeader header(file.bytes(), parts[index]);
    require_gguf_part(header, index, parts.size());
    if (index == 0) {
      require_gguf_language_model(header);
      metadata = header.metadata();
      model.generation_config = gguf_generation_config(header);
    }
    add_gguf_tensors(header, file, model.stored);
    MappedFile::release(file.bytes());
  }
  if (const Json count = metadata["split.tensors.count"];
      !count.is_null() && count.integer() != std::ssize(model.stored)) {
    count.reject(fmt::format("is {}, but the parts hold {} tensors. Check that they all belong to one file",
                             count.integer(), model.stored.size()));
  }
  model.config = gguf_config(metadata, model.stored, first_part.string());
  model.tensors = restore_gguf_tensors(model.config, model.stored);
  return model;
}

}  // namespace strop
