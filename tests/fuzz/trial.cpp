#include "fuzz/trial.h"

#include <algorithm>
#include <fstream>
#include <stdexcept>

#include "base/error.h"
#include "base/json.h"
#include "formats/safetensors.h"
#include "text/languages.h"
#include "text/utf8.h"

namespace strop::fuzz {
namespace {

namespace fs = std::filesystem;

constexpr Target kTargets[] = {
    {"safetensors", try_safetensors},
    {"config", try_model},
    {"quantized", try_model},
    {"tokenizer", try_tokenizer},
    {"template", try_template},
    {"policy", try_policy},
    {"tuning", try_tuning},
    {"store", try_store},
    {"request", try_request},
    {"document", try_document},
    {"grammar", try_grammar},
    {"reply", try_reply},
    {"gguf", try_gguf},
};

// An input must not lead out of the trial's folder, or of tests/data.
bool is_plain_name(std::string_view name) {
  constexpr std::string_view kLetters = "abcdefghijklmnopqrstuvwxyz0123456789_-./";
  return !name.empty() && name.size() < 100 && name.find_first_not_of(kLetters) == std::string_view::npos &&
         name.front() != '/' && name.find("..") == std::string_view::npos;
}

std::string safetensors_of_shapes(const std::string& shapes, std::string filling) {
  constexpr std::uint64_t kMostBytes = 1 << 20;
  std::vector<TensorSpec> tensors;
  std::uint64_t bytes = 0;
  Json::parse(shapes, "shapes").for_each_member([&](const std::string& name, const Json& entry) {
    TensorSpec& tensor = tensors.emplace_back(TensorSpec{name, entry.at(0).string()});
    for (const Json& length : entry.at(1).elements()) tensor.shape.push_back(length.integer());
    bytes += tensor.bytes();
    if (bytes > kMostBytes) fail("shapes: they are too large to try");
  });
  // These bytes make small, finite numbers in every float type, at any offset.
  if (filling.empty()) filling = "\x2C\x31\xAD\xB0\x2E\x30\xAF";
  while (filling.size() < bytes) filling += filling;
  return safetensors_header(tensors) + filling.substr(0, bytes);
}

}  // namespace

void Trial::unpack() const {
  std::error_code ignored;
  fs::remove_all(folder, ignored);
  fs::create_directories(folder);
  const std::string bases = input.get("copy");
  for (const std::string_view base : split_at(bases, "\n")) {
    if (!is_plain_name(base) || std::ranges::count(base, '.') != 0 || base.ends_with('/')) continue;
    fs::copy(data / base, folder, fs::copy_options::recursive | fs::copy_options::overwrite_existing, ignored);
  }
  for (const auto& [name, content] : input.sections) {
    if (!is_plain_name(name) || std::ranges::count(name, '.') == 0) continue;
    if (name.ends_with(".shapes")) {
      write(fs::path(name).replace_extension("safetensors"), safetensors_of_shapes(content, input.get("filling")));
    } else {
      write(name, content);
    }
  }
}

void Trial::write(const std::string& name, std::string_view content) const {
  std::error_code ignored;
  fs::create_directories((folder / name).parent_path(), ignored);
  std::ofstream(folder / name, std::ios::binary) << content;
}

void Trial::attempt(const std::function<void()>& step) {
  try {
    step();
  } catch (const Error& error) {
    if (!first_error) first_error = error.what();
  }
}

void ensure(bool holds, const char* promise) {
  if (!holds) throw std::logic_error(fmt::format("broken promise: {}", promise));
}

Poll impatient_poll() {
  return [calls = std::make_shared<int>(0)] {
    if (++*calls > 40) fail("the trial has run long enough");
  };
}

std::optional<std::string> Target::run(std::string_view input, const fs::path& data, const fs::path& folder) const {
  Trial trial{Bundle::parse(input), data, folder};
  trial.attempt([&] { body(trial); });
  ensure(is_utf8(trial.first_error.value_or("")) || !is_utf8(input), "an error cuts no character in two");
  return trial.first_error;
}

const Target* find_target(std::string_view name) {
  const Target* target = std::ranges::find(kTargets, name, &Target::name);
  return target == std::end(kTargets) ? nullptr : target;
}

}  // namespace strop::fuzz
