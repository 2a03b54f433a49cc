#include "tokenizer/tokenizer_settings.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <map>

#include "base/error.h"
#include "base/json_writer.h"
#include "formats/gguf_companions.h"
#include "formats/weight_files.h"
#include "tokenizer/step_builders.h"
#include "tokenizer/step_config.h"

namespace strop {
namespace {

// In the order in which transformers numbers them.
constexpr std::array<std::string_view, 7> kStandardRoles = {"bos_token", "eos_token", "unk_token", "sep_token",
                                                            "pad_token", "cls_token", "mask_token"};

std::ptrdiff_t rank_of_role(std::string_view name) {
  return std::ranges::find(kStandardRoles, name) - kStandardRoles.begin();
}

AddedToken special_token(const Json& entry) {
  AddedToken token = AddedToken::read(entry);
  token.special = true;
  token.normalized = entry.is_object() && entry["normalized"].boolean_or(false);
  return token;
}

}  // namespace

Json read_optional_json(const std::filesystem::path& path) { return has_entry(path) ? Json::read(path) : Json(); }

AddedToken AddedToken::read(const Json& entry) {
  if (entry.is_string()) return {.content = entry.string(), .special = true};
  const bool is_special = entry["special"].boolean_or(false);
  return {.content = entry["content"].string(),
          .special = is_special,
          .normalized = entry["normalized"].boolean_or(!is_special),
          .single_word = entry["single_word"].boolean_or(false),
          .strips_left = entry["lstrip"].boolean_or(false),
          .strips_right = entry["rstrip"].boolean_or(false)};
}

TokenizerSettings::TokenizerSettings(const std::filesystem::path& folder)
    : folder_(folder), config_(read_tokenizer_config(folder)) {
  read_special_tokens(config_, true);
  // Older checkpoints name their special tokens in a file of their own. Beside a newer config it only fills gaps.
  read_special_tokens(read_optional_json(folder / "special_tokens_map.json"),
                      config_["added_tokens_decoder"].is_null());
  std::ranges::stable_sort(named_, {}, [](const auto& entry) { return rank_of_role(entry.first); });
}

void TokenizerSettings::read_special_tokens(const Json& source, bool replaces) {
  if (source.is_null()) return;
  source.for_each_member([&](const std::string& key, const Json& entry) {
    if (key.ends_with("_token")) name_token(key, entry, replaces);
  });
  for (const char* key : {"extra_special_tokens", "additional_special_tokens", "model_specific_special_tokens"}) {
    if (const Json tokens = source[key]; tokens.is_object()) {
      tokens.for_each_member([&](const std::string& name, const Json& entry) { name_token(name, entry, replaces); });
    } else if (tokens.is_array()) {
      for (const Json& entry : tokens.elements()) listed_.push_back(special_token(entry));
    }
  }
}

void TokenizerSettings::name_token(const std::string& name, const Json& entry, bool replaces) {
  // Switches such as add_bos_token have the same ending.
  if (!entry.is_string() && !(entry.is_object() && entry["content"].is_string())) return;
  const auto known = std::ranges::find(named_, name, &decltype(named_)::value_type::first);
  if (known == named_.end()) {
    named_.emplace_back(name, special_token(entry));
  } else if (replaces) {
    known->second = special_token(entry);
  }
}

std::vector<AddedToken> TokenizerSettings::numbered_tokens() const {
  std::multimap<int, AddedToken> by_id;
  if (const Json listed = config_["added_tokens_decoder"]; !listed.is_null()) {
    listed.for_each_member([&](const std::string& key, const Json& entry) {
      int id = 0;
      if (std::from_chars(key.data(), key.data() + key.size(), id).ec != std::errc())
        entry.reject("is not under an id");
      by_id.emplace(id, AddedToken::read(entry));
    });
  } else if (const Json older = read_optional_json(folder_ / "added_tokens.json"); !older.is_null()) {
    older.for_each_member([&](const std::string& spelling, const Json& id) {
      const bool special =
          std::ranges::count(listed_, spelling, &AddedToken::content) > 0 ||
          std::ranges::any_of(named_, [&](const auto& role) { return role.second.content == spelling; });
      by_id.emplace(id.integer(0, INT32_MAX),
                    AddedToken{.content = spelling, .special = special, .normalized = !special});
    });
  }
  std::vector<AddedToken> tokens;
  tokens.reserve(by_id.size());
  for (auto& [id, token] : by_id) tokens.push_back(std::move(token));
  return tokens;
}

std::string TokenizerSettings::role(std::string_view name, std::string_view fallback) const {
  const auto found = std::ranges::find_if(named_, [&](const auto& entry) { return entry.first == name; });
  return found == named_.end() ? std::string(fallback) : found->second.content;
}

bool TokenizerSettings::may_number(std::string_view name, int id) const {
  if (rank_of_role(name) == std::ssize(kStandardRoles)) return true;
  const Json rows = model_config()["vocab_size"];
  return !rows.is_number() || id < rows.number();
}

// transformers builds the steps of these classes anew, whatever the file says. Other model types that name
// LlamaTokenizer keep their file's steps, and so do the byte-level tokenizers that name it by mistake.
Json TokenizerSettings::steps_for(const Json& file) const {
  const Json name = config_["tokenizer_class"];
  const auto is_class = [&](std::string_view start) { return name.is_string() && name.string().starts_with(start); };
  const std::string source = (folder_ / "tokenizer_config.json").string();
  if (is_class("BertTokenizer") && file["normalizer"]["type"].string_or("") == "BertNormalizer")
    return as_json(bert_steps(config_, file["normalizer"]), source);
  if (is_class("XLMRobertaTokenizer") && file["model"]["vocab"].is_array()) {
    const Report metaspace =
        metaspace_step().add("prepend_scheme", config_["add_prefix_space"].boolean_or(true) ? "always" : "never");
    Report steps =
        Report::record()
            .add("pre_tokenizer", step_sequence("pretokenizers", {step_of_type("WhitespaceSplit"), metaspace}))
            .add("decoder", metaspace);
    const std::vector<Json> normalizers = read_steps(file["normalizer"], "normalizers");
    const auto charsmap =
        std::ranges::find_if(normalizers, [](const Json& step) { return step["type"].string() == "Precompiled"; });
    if (charsmap != normalizers.end()) steps.add("normalizer", as_report(*charsmap));
    return as_json(steps, source);
  }
  if (!is_class("LlamaTokenizer") || !file["model"]["merges"].is_array() ||
      !file["model"]["byte_fallback"].boolean_or(false) || model_config()["model_type"].string_or("llama") != "llama") {
    return file;
  }
  const bool adds_space = config_["add_prefix_space"].boolean_or(true);
  const char* scheme = !adds_space ? "never" : config_["legacy"].boolean_or(false) ? "always" : "first";
  const Report steps = Report::record()
                           .add("pre_tokenizer", metaspace_step().add("prepend_scheme", scheme).add("split", false))
                           .add("decoder", piece_decoder(adds_space ? 1 : 0, 0));
  return as_json(steps, source);
}

}  // namespace strop
