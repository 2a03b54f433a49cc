#include "models/generation_config.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/error.h"
#include "models/config.h"

namespace strop {
namespace {

std::vector<Json> one_or_many(const Json& value) {
  if (value.is_null()) return {};
  return value.is_array() ? value.elements() : std::vector{value};
}

// An id outside the vocabulary is never generated, so it is left out. Some configs spell "none" as -1.
std::vector<TokenId> known_ids(const Json& value, int vocab_size) {
  std::vector<TokenId> ids;
  for (const Json& item : one_or_many(value)) {
    const int id = item.integer(-1, std::numeric_limits<int>::max());
    if (id >= 0 && id < vocab_size) ids.push_back(id);
  }
  return ids;
}

void read_special_ids(const Json& config, int vocab_size, SearchSettings& search) {
  const auto read = [&](const char* key, std::optional<TokenId>& id) {
    if (!config.contains(key)) return;
    const std::vector<TokenId> ids = known_ids(config[key], vocab_size);
    id = ids.empty() ? std::nullopt : std::optional(ids.front());
  };
  if (!config["decoder_start_token_id"].is_null()) read("decoder_start_token_id", search.start);
  read("forced_bos_token_id", search.forced_bos);
  read("forced_eos_token_id", search.forced_eos);
  if (config.contains("eos_token_id")) search.stops = known_ids(config["eos_token_id"], vocab_size);
}

void read_lengths(const Json& config, SearchSettings& search) {
  // Old configs spell out transformers' default, which says nothing about the model.
  constexpr int kDefaultMaxLength = 20;
  // The lengths count the start token.
  const int max_length = config["max_length"].integer_or(kDefaultMaxLength, 2, std::numeric_limits<int>::max());
  if (max_length != kDefaultMaxLength) search.max_tokens = max_length - 1;
  if (!config["max_new_tokens"].is_null()) search.max_tokens = dimension(config["max_new_tokens"], 0);
  search.min_tokens = std::max(config["min_length"].integer_or(0, -1, kMaxDimension) - 1, search.min_tokens);
  search.min_tokens = config["min_new_tokens"].integer_or(search.min_tokens, 0, kMaxDimension);
}

void read_beams(const Json& config, SearchSettings& search) {
  search.beams = config["num_beams"].integer_or(search.beams, 1, kMostBeams);
  search.length_penalty = config["length_penalty"].number_or(search.length_penalty);
  if (std::abs(search.length_penalty) > 10) config["length_penalty"].reject("must be from -10 to 10");
  search.renormalize = config["renormalize_logits"].boolean_or(search.renormalize);
  const Json early = config["early_stopping"];
  if (early.is_string() && early.string() == "never") {
    search.early_stopping = EarlyStopping::kIfUnableToImprove;
  } else if (early.boolean_or(false)) {
    search.early_stopping = EarlyStopping::kAtOnce;
  }
}

void read_bans(const Json& config, int vocab_size, SearchSettings& search) {
  search.repetition_penalty = positive_number(config["repetition_penalty"], search.repetition_penalty);
  search.no_repeat_ngram = config["no_repeat_ngram_size"].integer_or(search.no_repeat_ngram, 0, kMaxDimension);
  search.no_source_ngram = config["encoder_no_repeat_ngram_size"].integer_or(search.no_source_ngram, 0, kMaxDimension);
  for (const Json& words : one_or_many(config["bad_words_ids"])) {
    const std::vector<TokenId> ids = known_ids(words, vocab_size);
    // transformers does not let this setting ban a stop token outright.
    const bool is_stop = ids.size() == 1 && std::ranges::count(search.stops, ids[0]) != 0;
    if (ids.size() == words.size() && !ids.empty() && !is_stop) search.banned.push_back(ids);
  }
  for (const TokenId id : known_ids(config["suppress_tokens"], vocab_size)) search.banned.push_back({id});
  for (const TokenId id : known_ids(config["begin_suppress_tokens"], vocab_size)) search.banned_first.push_back(id);
}

// Ignoring one of these would give other output than the checkpoint asks for.
void refuse_other_searches(const Json& config) {
  constexpr const char* kRemedy = "asks for a search that Strop does not run. Remove the key";
  for (const char* key : {"sequence_bias", "exponential_decay_length_penalty", "force_words_ids"}) {
    if (!config[key].is_null()) config[key].reject(kRemedy);
  }
  for (const char* key : {"num_beam_groups", "encoder_repetition_penalty", "guidance_scale"}) {
    if (config[key].number_or(1) != 1) config[key].reject(kRemedy);
  }
}

// Lengths and beams are the caller's to choose for such a model.
void read_decoder_only(const Json& config, int vocab_size, SearchSettings& search) {
  try {
    read_special_ids(config, vocab_size, search);
    if (config["min_new_tokens"].is_null()) search.min_length = config["min_length"].integer_or(0, -1, kMaxDimension);
    search.min_tokens = config["min_new_tokens"].integer_or(0, 0, kMaxDimension);
    read_bans(config, vocab_size, search);
    refuse_other_searches(config);
  } catch (const Error& error) {
    search.refusal = error.what();
  }
}

}  // namespace

void read_generation_config(const Checkpoint& checkpoint, ModelGraph& model) {
  SearchSettings& search = model.search;
  const int vocab_size = model.dimensions.vocab_size;
  const bool has_own_file = !checkpoint.generation_config().is_null();
  const Json& config = has_own_file ? checkpoint.generation_config() : checkpoint.config();
  if (!model.encoder) return read_decoder_only(config, vocab_size, search);
  read_special_ids(checkpoint.config(), vocab_size, search);
  if (has_own_file) {
    search.forced_bos = search.forced_eos = std::nullopt;
    read_special_ids(config, vocab_size, search);
  }
  if (const auto bos = known_ids(checkpoint.bos_id(), vocab_size); !search.start && !bos.empty()) search.start = bos[0];
  // An architecture's defaults may not fit a small vocabulary.
  for (std::optional<TokenId>* id : {&search.start, &search.forced_bos, &search.forced_eos}) {
    if (id->value_or(0) >= vocab_size) id->reset();
  }
  std::erase_if(search.stops, [&](TokenId id) { return id >= vocab_size; });
  read_lengths(config, search);
  read_beams(config, search);
  read_bans(config, vocab_size, search);
  refuse_other_searches(config);
}

}  // namespace strop
