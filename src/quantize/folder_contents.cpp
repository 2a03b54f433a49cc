#include "quantize/folder_contents.h"

#include <algorithm>
#include <functional>

#include "base/atomic_file.h"
#include "base/buffer.h"
#include "base/error.h"
#include "base/json_writer.h"
#include "formats/packed_names.h"
#include "formats/sentence_files.h"
#include "formats/weight_files.h"
#include "models/packed_tensors.h"

namespace strop::shrink {
namespace {

// True if the model reads this tensor only as matrices, or as the table, and they are all packed.
bool is_replaced(const Tensor& tensor, const ModelGraph& model, const Formats& formats) {
  const auto& table = model.ple_table;
  if (table && table->file == tensor.file && table->offset == tensor.offset) return !info(formats.table).is_float();
  bool replaced = false;
  for (std::size_t id = 0; id < model.sources.size(); ++id) {
    const std::less<> before;
    const std::byte* data = model.sources[id].data;
    if (before(data, tensor.bytes.data()) || !before(data, tensor.bytes.data() + tensor.bytes.size())) continue;
    if (info(formats.matrices[id]).is_float()) return false;
    replaced = true;
  }
  return replaced;
}

bool is_licence(const std::string& name) {
  return name.find("LICENSE") != std::string::npos || name.find("NOTICE") != std::string::npos;
}

bool is_companion(const std::string& name) {
  const auto contains = [&](const char* part) { return name.find(part) != std::string::npos; };
  const auto parts = {"tokenizer", "_tokens", "vocab", "merges", "chat_template"};
  return name == "generation_config.json" || name.ends_with(".model") || name.ends_with(".spm") || is_licence(name) ||
         std::ranges::any_of(parts, contains);
}

void copy_companion(const std::filesystem::path& from, const std::filesystem::path& to, const std::string& name,
                    Companions& copied) {
  const File file(from / name);
  const MappedFile map(file);
  write_atomically(to / name, map.text());
  map.require_unchanged(file);
  copied.bytes += map.bytes().size();
  if (!is_licence(name)) copied.checked.push_back(name);
}

// `below` is empty, or a folder of the top level with a slash after it.
void copy_entries(const std::filesystem::path& from, const std::filesystem::path& to, const std::string& below,
                  Companions& copied) {
  std::error_code error;
  for (std::filesystem::directory_iterator entry(from / below, error), end; entry != end; entry.increment(error)) {
    const std::string name = entry->path().filename();
    if (name.starts_with('.') || (below.empty() && !is_companion(name))) continue;
    std::error_code ignored;
    if (!entry->is_directory(ignored)) {
      copy_companion(from, to, below + name, copied);
    } else if (below.empty() && !has_entry(entry->path() / kSingleWeightFile)) {
      copy_entries(from, to, name + "/", copied);
    }
  }
  if (error) fail("{}: cannot read this folder: {}", (from / below).string(), error.message());
}

}  // namespace

// Packed tensors come first. Every block is a multiple of 32 bytes, so they all start aligned for vector loads.
WeightFilePlan::WeightFilePlan(const Checkpoint& checkpoint, const ModelGraph& model, const Formats& formats) {
  for (std::size_t id = 0; id < formats.matrices.size(); ++id) {
    MatrixLayout layout = model.graph.matrices[id];
    layout.format = formats.matrices[id];
    matrix_offsets_.push_back(info(layout.format).is_float() ? 0 : append(packed_spec(model.roles[id], layout)));
  }
  if (model.ple_table && !info(formats.table).is_float()) {
    RowTable table = *model.ple_table;
    table.format = formats.table;
    table_offset_ = append(packed_spec(table));
  }
  for (const auto& [name, tensor] : checkpoint.tensors()) {
    if (std::ranges::find(model.tensors_read, name) == model.tensors_read.end()) continue;
    TensorSpec spec{name, tensor.dtype, tensor.shape};
    if (is_replaced(tensor, model, formats)) {
      spec.shape.insert(spec.shape.begin(), 0);
      append(std::move(spec));
    } else {
      kept_.emplace_back(&tensor, append(std::move(spec)));
    }
  }
  header_ = safetensors_header(specs_, {{"format", kQuantizationMethod}}, kCacheLine);
}

std::size_t WeightFilePlan::append(TensorSpec spec) {
  const std::size_t offset = data_bytes_;
  data_bytes_ += spec.bytes();
  specs_.push_back(std::move(spec));
  return offset;
}

void WeightFilePlan::write_unpacked(const File& file, const Poll& poll) const {
  constexpr std::size_t kSliceBytes = 32U << 20;
  file.write(0, std::as_bytes(std::span(header_)));
  for (const auto& [tensor, offset] : kept_) {
    for (std::size_t done = 0; done < tensor->bytes.size(); done += kSliceBytes) {
      poll();
      const auto slice = tensor->bytes.subspan(done, std::min(kSliceBytes, tensor->bytes.size() - done));
      file.write(header_.size() + offset + done, slice);
      MappedFile::release(slice);
    }
  }
}

Companions copy_companions(const std::filesystem::path& from, const std::filesystem::path& to) {
  Companions copied;
  copy_entries(from, to, "", copied);
  for (const std::string& name : sentence_files(from)) {
    if (has_entry(from / name) && !has_entry(to / name)) copy_companion(from, to, name, copied);
  }
  std::ranges::sort(copied.checked);
  return copied;
}

std::string quantized_config(const Json& original, const std::string& kv, const char* calibration, std::size_t tokens) {
  Report config = Report::record();
  original.for_each_member([&](const std::string& key, const Json& value) {
    if (key != kQuantizationKey && key != kWeightFileKey) config.add(key, as_report(value));
  });
  return indented_json(config.add(kQuantizationKey, Report::record()
                                                        .add("quant_method", kQuantizationMethod)
                                                        .add("version", kQuantizedFolderVersion)
                                                        .add("kv", kv)
                                                        .add("calibration", calibration)
                                                        .add("calibration_tokens", tokens)));
}

}  // namespace strop::shrink
