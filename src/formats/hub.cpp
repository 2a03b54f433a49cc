#include "formats/hub.h"

#include <algorithm>
#include <cstdio>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "base/json.h"
#include "formats/adapter.h"
#include "formats/checksums.h"
#include "formats/encodings.h"
#include "formats/gguf_names.h"
#include "formats/hub_cache.h"
#include "formats/hub_client.h"
#include "formats/model_name.h"
#include "formats/other_formats.h"
#include "formats/sentence_files.h"
#include "formats/tokenizer_files.h"
#include "formats/weight_files.h"

namespace strop {
namespace {

namespace fs = std::filesystem;
using Names = std::vector<std::string>;

// Brings the files of one commit into the cache, starting the client only for files whose fate is unknown.
class Download {
 public:
  Download(const HubName& name, ModelFiles needed, const std::function<void()>& poll)
      : wanted_(name),
        name_(name.repository),
        needed_(needed),
        poll_(poll),
        cache_(CachedRepository::at_revision(name_, name.revision)) {}

  fs::path run() {
    if (!wanted_.gguf_tag.empty()) return fetch_gguf();
    Names small_files = {"config.json",         "tokenizer.json",          "tokenizer_config.json",
                         "chat_template.jinja", "special_tokens_map.json", "added_tokens.json"};
    if (needed_ == ModelFiles::kAll) {
      small_files.emplace_back("generation_config.json");
      if (!cache_.is_known_to_exist(kSingleWeightFile)) small_files.emplace_back(kWeightIndexFile);
    }
    fetch(small_files);
    const bool has_tokenizer = needed_ == ModelFiles::kTokenizer && cache_.has("tokenizer.json");
    if (needed_ != ModelFiles::kAdapter && !has_tokenizer && has_only_gguf(cache_.known_files())) return fetch_gguf();
    if (!has_tokenizer && fetch_adapter_alone()) return cache_.snapshot();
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
  fs::path fetch_gguf() {
    // Another program may have filled the cache without the list of files. Asked for two, the client records it.
    if (!cache_.listing() && !hub_is_offline()) {
      const auto failure = run_client({"config.json", kAdapterConfigFile});
      if (!cache_.listing() && !has_only_gguf(cache_.known_files())) explain_failure("the list of files", failure);
    }
    if (!cache_.listing() && cache_.known_files().empty()) explain(wanted_.gguf_tag);
    Names parts = gguf_parts(choose_gguf(cache_.known_files(), wanted_.gguf_tag, name_));
    if (needed_ == ModelFiles::kTokenizer) parts.resize(1);
    fetch(parts);
    return cache_.snapshot() / parts.front();
  }

  // True unless the repository has a whole model that is wanted too.
  bool fetch_adapter_alone() {
    if (needed_ == ModelFiles::kAdapter) {
      fetch({kAdapterConfigFile});
      if (cache_.known_files().empty()) explain(kAdapterConfigFile);
    }
    if (!cache_.is_known_to_exist(kAdapterConfigFile)) return needed_ == ModelFiles::kAdapter;
    fetch(needed_ == ModelFiles::kTokenizer ? Names{kAdapterConfigFile}
                                            : Names{kAdapterConfigFile, kAdapterWeightFile});
    if (needed_ != ModelFiles::kTokenizer && cache_.is_known_to_exist(kModulesFile)) {
      fetch({kModulesFile});
      fetch(sentence_files(cache_.snapshot()));
    }
    return needed_ == ModelFiles::kAdapter || !cache_.has("config.json") ||
           (!cache_.is_known_to_exist(kSingleWeightFile) && !cache_.is_known_to_exist(kWeightIndexFile));
  }

  std::optional<std::string> run_client(const Names& files) {
    if (!announced_) fmt::print(stderr, "{} is not a local path; downloading it from the Hugging Face hub\n", name_);
    announced_ = true;
    const std::string commit = cache_.commit();
    auto failure =
        run_hub_download(name_, commit.empty() ? wanted_.revision : commit, files, hub_cache_folder(), poll_);
    cache_ = commit.empty() ? CachedRepository::at_revision(name_, wanted_.revision) : CachedRepository(name_, commit);
    return failure;
  }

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
    const auto failure = run_client(files);
    if (const auto file = first_unsettled(); file != files.end()) explain_failure(*file, failure);
  }

  void require_plain_name(const std::string& file) const {
    if (stays_inside_folder(file) && !file.starts_with('-') && file.find_first_of("*?[") == std::string::npos) return;
    fail(
        "{}: it lists the file \"{}\", which `hf` would take for an option or a pattern. Download the model yourself "
        "and give its folder",
        name_, file);
  }

  Json config() const { return Json::read(cache_.snapshot() / "config.json"); }

  void fetch_weights() {
    has_known_encoding(config());  // An unknown one is refused before its weights are downloaded.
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
    if (cache_.known_files().empty()) {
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
          "{}: this hub repository has no {}, and Strop does not read pytorch_model.bin, a pickle that can run code. "
          "Choose a repository with safetensors or GGUF weights; or load this one in transformers, write the model "
          "and its tokenizer with save_pretrained(), and give that folder",
          name_, missing);
    }
    fail("{}: this hub repository has no {}. Choose one that has the model's config, tokenizer and safetensors weights",
         name_, missing);
  }

  const HubName& wanted_;
  const std::string& name_;
  ModelFiles needed_;
  const std::function<void()>& poll_;
  CachedRepository cache_;
  bool announced_ = false;
};

// A folder of GGUF files stands for one of them, and any part of a split file for the first.
fs::path local_model(const fs::path& path, const std::string& gguf_tag, ModelFiles needed) {
  std::error_code error;
  if (!fs::is_directory(path, error)) {
    fs::path first = gguf_parts(path.string()).front();
    if (!has_entry(first)) fail("{}: this first part of the model is missing. Download it", first.string());
    return first;
  }
  const bool is_settled =
      needed == ModelFiles::kTokenizer ? has_entry(path / "tokenizer.json") : needed == ModelFiles::kAdapter;
  if (gguf_tag.empty() && (is_settled || has_entry(path / kSingleWeightFile))) return path;
  const Names names = names_in(path);
  return gguf_tag.empty() && !has_only_gguf(names) ? path : path / choose_gguf(names, gguf_tag, path.string());
}

fs::path find_model(const std::string& text, ModelFiles needed, const std::function<void()>& poll,
                    const std::string& revision) {
  std::error_code error;
  std::error_code ignored;
  const std::size_t colon = text.rfind(':');
  const bool is_path = fs::exists(fs::symlink_status(text, error));
  if (is_path || (colon != std::string::npos && fs::is_directory(text.substr(0, colon), ignored))) {
    if (!revision.empty()) fail("{}: this is a local path, and a revision applies only to a hub name", text);
    return is_path ? local_model(text, "", needed) : local_model(text.substr(0, colon), text.substr(colon + 1), needed);
  }
  std::optional<HubName> name = HubName::parse(text);
  if (!name) {
    fail("{}: {}. Give a model's folder, a GGUF file, or a hub name such as openai-community/gpt2", text,
         text.find("://") != std::string::npos ? "this is not the address of a model on the hub" : error.message());
  }
  if (!revision.empty() && !name->revision.empty() && name->revision != revision && name->revision != "main")
    fail("{}: this address names the revision {}, and another is given too. Leave one out", text, name->revision);
  if (!revision.empty()) name->revision = revision;
  require_revision(name->revision);
  return Download(*name, needed, poll).run();
}

}  // namespace

fs::path resolve_model(const std::string& path_or_name, ModelFiles needed, const std::function<void()>& poll,
                       const std::string& revision) {
  if (path_or_name.empty()) fail("the model's name is empty. Give a folder or a hub name");
  if (path_or_name.find('\0') != std::string::npos) fail("the model's name holds a zero byte");
  fs::path folder = find_model(path_or_name, needed, poll, revision);
  // Whoever wants all the files opens a Checkpoint, which verifies them.
  if (needed == ModelFiles::kTokenizer && has_entry(folder / kChecksumFile))
    FolderChecksums(folder).verify_companions();
  return folder;
}

}  // namespace strop
