#include "formats/gguf_companions.h"

#include <algorithm>
#include <limits>

#include "base/error.h"
#include "base/json_writer.h"
#include "base/mapped_file.h"
#include "formats/weight_files.h"

namespace strop {
namespace {

// GGUF keeps one of a model's stop ids. The others are known by their spellings.
constexpr std::string_view kEndsOfTurn[] = {"<|endoftext|>",
                                            "<|end_of_text|>",
                                            "<|eot_id|>",
                                            "<|eom_id|>",
                                            "<|im_end|>",
                                            "<|end|>",
                                            "<|return|>",
                                            "<|call|>",
                                            "<eos>",
                                            "<turn|>",
                                            "<|tool_response>",
                                            "<end_of_turn>",
                                            "<EOT>",
                                            "<｜end▁of▁sentence｜>"};

std::vector<int> gguf_stop_ids(const GgufVocabulary& vocabulary) {
  std::vector<int> ids;
  for (const char* role : {"eos", "eot", "eom"}) {
    if (const int id = vocabulary.id_for(role); id >= 0) ids.push_back(id);
  }
  // gpt-oss ends each message of a turn with <|end|>, and the turn with <|return|>.
  const bool has_channels = std::ranges::count(vocabulary.tokens, "<|return|>") > 0;
  for (int id = 0; id < std::ssize(vocabulary.tokens); ++id) {
    const std::string_view token = vocabulary.tokens[id];
    if (std::ranges::count(kEndsOfTurn, token) == 0 || (has_channels && token == "<|end|>")) continue;
    if (std::ranges::count(ids, id) == 0) ids.push_back(id);
  }
  return ids;
}

}  // namespace

GgufVocabulary::GgufVocabulary(const GgufHeader& header)
    : metadata(header.metadata()), tokens(header.strings("tokenizer.ggml.tokens")) {
  const std::vector<double> given = header.numbers("tokenizer.ggml.token_type");
  if (!given.empty() && given.size() != tokens.size()) {
    metadata["tokenizer.ggml.token_type"].reject(
        fmt::format("has {} entries for {} tokens. Download the file again", given.size(), tokens.size()));
  }
  types.assign(tokens.size(), GgufTokenType::kNormal);
  for (std::size_t id = 0; id < given.size(); ++id) {
    if (given[id] >= 1 && given[id] <= 6) types[id] = static_cast<GgufTokenType>(static_cast<int>(given[id]));
  }
}

int GgufVocabulary::id_for(std::string_view role) const {
  const Json id = metadata[fmt::format("tokenizer.ggml.{}_token_id", role)];
  // Converters have written -1, as an unsigned number, for "none".
  return id.is_null() || id.integer() < 0 || id.integer() >= std::ssize(tokens) ? -1 : static_cast<int>(id.integer());
}

Json gguf_tokenizer_config(const GgufHeader& header) {
  const GgufVocabulary vocabulary(header);
  if (vocabulary.tokens.empty()) return {};
  Report config = Report::record();
  for (const auto& [role, key] :
       {std::pair{"bos", "bos_token"}, {"eos", "eos_token"}, {"unknown", "unk_token"}, {"padding", "pad_token"}}) {
    const int id = vocabulary.id_for(role);
    // A role makes its token special, and converters take some ids from the model's config, where any will do.
    if (id >= 0 && vocabulary.types[id] != GgufTokenType::kNormal && vocabulary.types[id] != GgufTokenType::kUnused)
      config.add(key, std::string(vocabulary.tokens[id]));
  }
  const Json main = header.metadata()["tokenizer.chat_template"];
  const Json for_tools = header.metadata()["tokenizer.chat_template.tool_use"];
  const auto named = [](const char* name, const Json& text) {
    return Report::record().add("name", name).add("template", text.string());
  };
  if (!main.is_null()) {
    config.add("chat_template", for_tools.is_null()
                                    ? Report(main.string())
                                    : Report::list().push(named("default", main)).push(named("tool_use", for_tools)));
  }
  return as_json(config, header.file());
}

Json gguf_generation_config(const GgufHeader& header) {
  const GgufVocabulary vocabulary(header);
  if (vocabulary.tokens.empty()) return {};
  const int bos = vocabulary.id_for("bos");
  Report config = Report::record()
                      .add("bos_token_id", bos < 0 ? Report() : Report(bos))
                      .add("eos_token_id", Report::list(gguf_stop_ids(vocabulary)));
  for (const auto& [own, key] : {std::pair{"general.sampling.temp", "temperature"},
                                 {"general.sampling.top_k", "top_k"},
                                 {"general.sampling.top_p", "top_p"},
                                 {"general.sampling.min_p", "min_p"},
                                 {"general.sampling.penalty_repeat", "repetition_penalty"},
                                 {"tokenizer.ggml.suppress_tokens", "suppress_tokens"}}) {
    if (header.metadata().contains(own)) config.add(key, as_report(header.metadata()[own]));
  }
  return as_json(config, header.file());
}

Json read_tokenizer_config(const std::filesystem::path& model) {
  const std::filesystem::path beside = model / "tokenizer_config.json";
  if (!is_gguf_file(model)) return has_entry(beside) ? Json::read(beside) : Json();
  const MappedFile file(model);
  return gguf_tokenizer_config(GgufHeader(file.bytes(), model.string()));
}

}  // namespace strop
