#include "formats/hub.h"

#include <algorithm>
#include <cstdio>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "base/json.h"
#include "formats/checksums.h"
#include "formats/hub_cache.h"
#include "formats/hub_client.h"
#include "formats/other_formats.h"
#include "formats/sentence_files.h"
#include "formats/tokenizer_files.h"
#include "formats/weight_files.h"

namespace strop {
namespace {

namespace fs = std::filesystem;
using Names = std::vector<std::string>;

bool is_name_part(std::string_view part) {
  constexpr std::string_view kAllowed = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-.";
  return !part.empty() && part.size() <= 96 && part.find_first_not_of(kAllowed) == std::string_view::npos &&
         part.front() != '.' && part.front() != '-' && part.find("--") == std::string_view::npos &&
         part.find("..") == std::string_view::npos;
}

bool could_be_hub_name(std::string_view name) {
  for (const std::string_view file_ending : {".json", ".safetensors", ".gguf", ".bin"}) {
    if (name.ends_with(file_ending)) return false;
  }
  const std::size_t slash = name.find('/');
  return is_name_part(name.substr(0, slash)) &&
         (slash == std::string_view::npos || is_name_part(name.substr(slash + 1)));
}

// Brings the files of one commit into the cache, starting the client only for files whose fate is unknown.
class Download {
 public:
  Download(const std::string& name, ModelFiles needed, const std::function<void()>& poll)
      : name_(name), needed_(needed), poll_(poll), cache_(name) {}

  fs::path run() {
    Names small_files = {"config.json",         "tokenizer.json",          "tokenizer_config.json",
                         "chat_template.jinja", "special_tokens_map.json", "added_tokens.json"};
    if (needed_ == ModelFiles::kAll) {
      small_files.emplace_back("generation_config.json");
      if (!cache_.is_known_to_exist(kSingleWeightFile)) small_files.emplace_back(kWeightIndexFile);
    }
    fetch(small_files);
    if (needed_ == ModelFiles::kAll && cache_.is_known_to_exist(kAdapterConfigFile)) refuse_adapter(name_);
    if (!cache_.has("tokenizer.json")) fetch({kOtherTokenizerFiles.begin(), kOtherTokenizerFiles.end()});
    if (cache_.is_known_to_exist(kChecksumFile)) {
      fetch({kChecksumFile});
      fetch(FolderChecksums(cache_.snapshot()).companions());
    }
    if (needed_ == ModelFiles::kAll && cache_.has("config.json")) {
      fetch_weights();
      fetch_sentence_files();
    }
    if (const std::string missing = first_missing(); !missing.empty()) explain(missing);
    return cache_.snapshot();
  }

 private:
  // A model that went on without a file that it has, such as its chat template, would answer wrongly.
  void fetch(Names files) {
    const auto first_unsettled = [&] {
      return std::ranges::find_if(files, [&](const std::string& file) { return !cache_.is_settled(file); });
    };
    if (first_unsettled() == files.end()) return;
    if (hub_is_offline()) {
      for (const std::string& file : files) {
        if (!cache_.has(file) && cache_.is_known_to_exist(file)) explain(file);
      }
      return;
    }
    std::ranges::for_each(files, [&](const std::string& file) { require_plain_name(file); });
    // Given several names, the client skips those that the repository lacks; given one, it fails. The config also
    // tells apart the families whose tokenizer files share names.
    if (files.front() != "config.json") files.insert(files.begin(), "config.json");
    if (!announced_) fmt::print(stderr, "{} is not a local path; downloading it from the Hugging Face hub\n", name_);
    announced_ = true;
    const auto failure = run_hub_download(name_, cache_.commit(), files, hub_cache_folder(), poll_);
    cache_ = CachedRepository(name_, cache_.commit());
    if (const auto file = first_unsettled(); file != files.end()) explain_failure(*file, failure);
  }

  void require_plain_name(const std::string& file) const {
    if (!file.starts_with('-') && file.find_first_of("*?[") == std::string::npos) return;
    fail(
        "{}: it lists the file \"{}\", which `hf` would take for an option or a pattern. Download the model yourself "
        "and give its folder",
        name_, file);
  }

  Json config() const { return Json::read(cache_.snapshot() / "config.json"); }

  void fetch_weights() {
    refuse_quantized(config());
    fetch({config()[kWeightFileKey].is_null() ? kSingleWeightFile : first_weight_file(cache_.snapshot(), config())});
    Names files;
    for (const auto& [file, tensors] : weight_files(cache_.snapshot(), config())) files.push_back(file);
    fetch(files);
  }

  // An encoder would embed without them too, and wrongly, so for one the hub is asked even if no listing names them.
  void fetch_sentence_files() {
    const bool is_encoder = config()["model_type"].string_or("").find("bert") != std::string::npos;
    if (!is_encoder && !cache_.is_known_to_exist(kModulesFile)) return;
    fetch({kModulesFile});
    fetch(sentence_files(cache_.snapshot()));
  }

  // A file without which nothing can be done.
  std::string first_missing() const {
    if (needed_ == ModelFiles::kTokenizer) {
      const auto is_cached = [&](const char* file) { return cache_.has(file); };
      return is_cached("tokenizer.json") || std::ranges::any_of(kOtherTokenizerFiles, is_cached) ? ""
                                                                                                 : "tokenizer.json";
    }
    if (!cache_.has("config.json")) return "config.json";
    for (const auto& [file, tensors] : weight_files(cache_.snapshot(), config())) {
      if (!cache_.has(file)) return file;
    }
    return "";
  }

  [[noreturn]] void explain_failure(const std::string& file, const std::optional<std::string>& failure) const {
    const std::string cause =
        failure.value_or(fmt::format("the hub did not answer, or the `hf` client is too old to record its answer. Try "
                                     "again, or run `pip install '{}'`",
                                     kHubClientRequirement));
    if (cache_.commit().empty()) {
      fail("{}: no such local path, and as a hub name it cannot be downloaded: {}", name_, cause);
    }
    if (cache_.is_known_to_exist(file)) fail("{}: its {} cannot be downloaded: {}", name_, file, cause);
    fail(
        "{}: the cache lacks {}, and only the hub can tell whether the model has one: {}. To use the cached files as "
        "they are, set HF_HUB_OFFLINE=1. To move to the newest commit, run `hf download {} config.json`",
        name_, file, cause, name_);
  }

  [[noreturn]] void explain(const std::string& missing) const {
    if (hub_is_offline() && !cache_.is_settled(missing)) {
      fail(
          "{}: no such local path, and as a hub name its {} is not in the cache {}. Check the spelling, or unset "
          "HF_HUB_OFFLINE to download it",
          name_, missing, hub_cache_folder().string());
    }
    const Names listing = cache_.listing().value_or(Names{});
    const auto is_safetensors = [](const std::string& file) { return file.ends_with(".safetensors"); };
    if (needed_ == ModelFiles::kAll && std::none_of(listing.begin(), listing.end(), is_safetensors)) {
      refuse_other_weights(listing, name_);
    }
    if (missing == kSingleWeightFile) {
      fail(
          "{}: this hub repository has no {}, and Strop reads neither GGUF nor pytorch_model.bin, a pickle that can "
          "run code. Choose a repository with safetensors weights; or load this one in transformers, write the model "
          "and its tokenizer with save_pretrained(), and give that folder",
          name_, missing);
    }
    fail("{}: this hub repository has no {}. Choose one that has the model's config, tokenizer and safetensors weights",
         name_, missing);
  }

  const std::string& name_;
  ModelFiles needed_;
  const std::function<void()>& poll_;
  CachedRepository cache_;
  bool announced_ = false;
};

}  // namespace

fs::path resolve_model(const std::string& path_or_name, ModelFiles needed, const std::function<void()>& poll) {
  if (path_or_name.empty()) fail("the model's name is empty. Give a folder or a hub name");
  if (path_or_name.find('\0') != std::string::npos) fail("the model's name holds a zero byte");
  std::error_code error;
  const bool is_local = fs::exists(fs::symlink_status(path_or_name, error));
  if (!is_local && !could_be_hub_name(path_or_name)) {
    fail("{}: {}. Give a model's folder, or a hub name such as openai-community/gpt2", path_or_name, error.message());
  }
  fs::path folder = is_local ? fs::path(path_or_name) : Download(path_or_name, needed, poll).run();
  // Whoever wants all the files opens a Checkpoint, which verifies them.
  if (needed == ModelFiles::kTokenizer && has_entry(folder / kChecksumFile))
    FolderChecksums(folder).verify_companions();
  return folder;
}

}  // namespace strop
