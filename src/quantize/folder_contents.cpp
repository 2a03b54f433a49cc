#include "quantize/folder_contents.h"

#include <algorithm>

#include "base/atomic_file.h"
#include "base/error.h"
#include "base/json_writer.h"
#include "base/mapped_file.h"
#include "formats/gguf_companions.h"
#include "formats/packed_names.h"
#include "formats/sentence_files.h"
#include "formats/weight_files.h"
#include "tokenizer/gguf_tokenizer.h"

namespace strop::shrink {
namespace {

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
    if (name.starts_with('.') || (below.empty() && !is_companion(name)) || has_entry(to / below / name)) continue;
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

Companions copy_companions(const Checkpoint& checkpoint, const std::filesystem::path& to) {
  const auto& [model, adapter] = checkpoint.location();
  Companions copied;
  const auto write = [&](const char* name, const std::string& text) {
    if (has_entry(to / name)) return;
    write_atomically(to / name, text);
    copied.bytes += text.size();
    copied.checked.emplace_back(name);
  };
  if (!adapter.empty()) {
    for (const char* name : {kAdapterConfigFile, kAdapterWeightFile}) copy_companion(adapter, to, name, copied);
    if (has_entry(adapter / "generation_config.json")) copy_companion(adapter, to, "generation_config.json", copied);
  }
  const std::filesystem::path& tokenizer = checkpoint.location().tokenizer();
  if (!is_gguf_file(tokenizer)) {
    copy_entries(tokenizer, to, "", copied);
  } else if (has_gguf_tokenizer(tokenizer)) {
    write("tokenizer.json", gguf_tokenizer_json(tokenizer));
    write("tokenizer_config.json", indented_json(as_report(read_tokenizer_config(tokenizer))));
  }
  if (const Json& settings = checkpoint.generation_config(); !settings.is_null())
    write("generation_config.json", indented_json(as_report(settings)));
  const std::filesystem::path& modules = !adapter.empty() && has_entry(adapter / kModulesFile) ? adapter : model;
  for (const std::string& name : sentence_files(modules)) {
    if (has_entry(modules / name) && !has_entry(to / name)) copy_companion(modules, to, name, copied);
  }
  std::ranges::sort(copied.checked);
  return copied;
}

std::string quantized_config(const Json& original, const std::string& kv, const char* calibration, std::size_t tokens) {
  Report config = Report::record();
  original.for_each_member([&](const std::string& key, const Json& value) {
    if (key != kQuantizationKey && key != kWeightFileKey && key != "quantization") config.add(key, as_report(value));
  });
  return indented_json(config.add(kQuantizationKey, Report::record()
                                                        .add("quant_method", kQuantizationMethod)
                                                        .add("version", kQuantizedFolderVersion)
                                                        .add("kv", kv)
                                                        .add("calibration", calibration)
                                                        .add("calibration_tokens", tokens)));
}

}  // namespace strop::shrink
