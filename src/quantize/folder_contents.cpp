#include "quantize/folder_contents.h"

#include <algorithm>
#include <functional>

#include "base/atomic_file.h"
#include "base/buffer.h"
#include "base/error.h"
#include "base/json_quote.h"
#include "formats/packed_names.h"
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

bool is_companion(const std::string& name) {
  const auto contains = [&](const char* part) { return name.find(part) != std::string::npos; };
  const auto parts = {"tokenizer", "_tokens", "vocab", "merges", "chat_template", "LICENSE", "NOTICE"};
  return name == "generation_config.json" || name.ends_with(".model") || name.ends_with(".spm") ||
         std::ranges::any_of(parts, contains);
}

std::size_t copy_entries(const std::filesystem::path& from, const std::filesystem::path& to, bool top_level) {
  std::size_t bytes = 0;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(from, error), end; entry != end; entry.increment(error)) {
    const std::string name = entry->path().filename();
    if (name.starts_with('.') || (top_level && !is_companion(name))) continue;
    std::error_code ignored;
    if (!entry->is_directory(ignored)) {
      const MappedFile file(entry->path());
      write_atomically(to / name, file.text());
      bytes += file.bytes().size();
    } else if (top_level && !has_entry(entry->path() / kSingleWeightFile)) {
      bytes += copy_entries(entry->path(), to / name, false);
    }
  }
  if (error) fail("{}: cannot read this folder: {}", from.string(), error.message());
  return bytes;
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

void WeightFilePlan::write_unpacked(const SizedFile& file, const Poll& poll) const {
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

std::size_t copy_companions(const std::filesystem::path& from, const std::filesystem::path& to) {
  return copy_entries(from, to, true);
}

std::string quantized_config(const Json& original, const std::string& kv, const char* calibration, std::size_t tokens) {
  std::string text = "{\n";
  original.for_each_member([&](const std::string& key, const Json& value) {
    if (key != kQuantizationKey) text += fmt::format("  {}: {},\n", json_quote(key), value.dump());
  });
  text += fmt::format(R"(  "{}": {{"quant_method": "{}", "version": {}, "kv": {}, )", kQuantizationKey,
                      kQuantizationMethod, kQuantizedFolderVersion, json_quote(kv));
  return text + fmt::format("\"calibration\": \"{}\", \"calibration_tokens\": {}}}\n}}\n", calibration, tokens);
}

}  // namespace strop::shrink
