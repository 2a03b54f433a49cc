#include "embed/inputs.h"

#include <algorithm>

#include "base/error.h"
#include "base/report.h"
#include "generate/model_state.h"
#include "runtime/forward.h"
#include "text/unicode.h"
#include "text/utf8.h"
#include "tokenizer/pipeline.h"
#include "tokenizer/text_sample.h"

namespace strop {
namespace {

std::string chosen_prompt(const Embedder& embedder, const EmbedOptions& options) {
  if (options.prompt && options.prompt_name) fail("give a prompt or a prompt's name, not both");
  if (!options.prompt_name) return options.prompt.value_or(embedder.default_prompt);
  if (const auto found = embedder.prompts.find(*options.prompt_name); found != embedder.prompts.end())
    return found->second;
  std::string names;
  for (const auto& [name, prompt] : embedder.prompts) names += (names.empty() ? "" : ", ") + name;
  fail("the model has no prompt named \"{:.80}\". {}", *options.prompt_name,
       names.empty() ? "It names none, so give the prompt's text" : "It has " + names);
}

void check_dimensions(const Embedder& embedder, int wanted) {
  if (wanted == 0 || wanted == embedder.width) return;
  if (!embedder.is_matryoshka) {
    fail(
        "dimensions must be {}, found {}. Shortened vectors are right only for a model that was trained for them, and "
        "whose config.json says so with is_matryoshka or matryoshka_dimensions",
        embedder.width, wanted);
  }
  if (wanted < 0 || wanted > embedder.width) fail("dimensions must be from 1 to {}, found {}", embedder.width, wanted);
  if (!embedder.matryoshka_widths.empty() && std::ranges::count(embedder.matryoshka_widths, wanted) == 0)
    fail("dimensions is {}, which is not among the matryoshka_dimensions in the model's config.json", wanted);
}

std::string lowercased(std::string_view text) {
  std::string result;
  for (std::size_t position = 0; position < text.size();) append_lowercase(result, next_char(text, position));
  return result;
}

std::string with_opening(std::string_view name, std::string_view text) {
  const std::string_view opening = leading_characters(text, 30);
  return fmt::format("{} (\"{}{}\")", name, printable(opening), opening.size() < text.size() ? "..." : "");
}

}  // namespace

InputMaker::InputMaker(const Model& model, EmbedTask task, const EmbedOptions& options, std::string truncate_option,
                       Poll poll)
    : model_(model),
      graph_(model.state().graph()),
      embedder_(graph_.embedder),
      options_(options),
      truncate_option_(std::move(truncate_option)),
      poll_(std::move(poll)) {
  if (!embedder_.refusal.empty()) throw Error(embedder_.refusal);
  const std::string folder = model.state().folder.string();
  if (task == EmbedTask::kEmbed && embedder_.is_reranker)
    fail("{}: this model is a reranker, which scores texts against a query and gives no vectors. Use rerank", folder);
  if (task == EmbedTask::kRerank && !embedder_.is_reranker) {
    fail(
        "{}: this model gives vectors, and has no head that scores a pair. Use embed and compare the vectors, or a "
        "reranker such as cross-encoder/ms-marco-MiniLM-L6-v2",
        folder);
  }
  check_dimensions(embedder_, options.dimensions);
  prompt_ = chosen_prompt(embedder_, options);
  if (!is_utf8(prompt_)) fail("the prompt is not UTF-8");
  if (!model.has_tokenizer() && task == EmbedTask::kEmbed) return;
  const Tokenizer& tokenizer = model.tokenizer();
  control_ = ControlTokens(tokenizer);
  if (task == EmbedTask::kRerank)
    pair_frame_ = read_pair_frame(tokenizer.pipeline().file.config["post_processor"], tokenizer.vocab_size());
  if (!embedder_.pools_prompt && !prompt_.empty())
    unpooled_ = tokenizer.pipeline().frame.before.size() + words_of(prompt_, "", "the prompt").ids.size();
}

InputMaker::Words InputMaker::words_of(std::string_view prompt, std::string_view text, std::string_view name) const {
  constexpr std::size_t kQuickBytes = 1U << 16;
  constexpr std::size_t kMargin = 64;  // a cut may change the tokens just before it
  if (const std::size_t valid = valid_utf8_size(text); valid < text.size())
    fail("{} is not UTF-8 at byte {}. Convert it, for example with iconv", name, valid);
  const auto cased = [&](std::string_view part) { return embedder_.lowercases ? lowercased(part) : std::string(part); };
  const bool needs_end = options_.truncate && embedder_.truncates_start;
  for (std::size_t size = needs_end ? text.size() : kQuickBytes;; size *= 4) {
    if (poll_) poll_();
    const std::string_view opening = leading_characters(text, size);
    MixedText mixed = MixedText::own(cased(prompt));
    mixed.append(MixedText::given(cased(opening)));
    Words words{encode_mixed(model_.tokenizer(), mixed, control_, false, poll_), opening.size() == text.size()};
    if (words.is_whole || words.ids.size() > embedder_.max_tokens + kMargin) return words;
  }
}

std::span<const TokenId> InputMaker::cut(std::span<const TokenId> ids, std::size_t size) const {
  size = std::min(size, ids.size());
  return embedder_.truncates_start ? ids.last(size) : ids.first(size);
}

std::size_t InputMaker::room_beside(std::size_t special_tokens) const {
  if (special_tokens >= static_cast<std::size_t>(embedder_.max_tokens))
    fail("the model reads {} tokens, which its {} special ones fill", embedder_.max_tokens, special_tokens);
  return embedder_.max_tokens - special_tokens;
}

void InputMaker::refuse_length(std::string_view subject, std::size_t tokens, bool is_whole) const {
  throw TextTooLong(fmt::format("{} has {}{} tokens, but the model reads at most {}. Split it, or give {} to cut it",
                                subject, is_whole ? "" : "over ", is_whole ? tokens : embedder_.max_tokens,
                                embedder_.max_tokens, truncate_option_));
}

PooledInput InputMaker::checked(PooledInput input, std::string_view name) const {
  try {
    check_tokens(graph_, input.ids);
  } catch (const Error& error) {
    fail("{}: {}", name, error.what());
  }
  if (input.unpooled >= input.ids.size()) fail("{} has no token beside the prompt, which this model leaves out", name);
  return input;
}

PooledInput InputMaker::of_text(std::string_view text, std::string_view name) const {
  const Words words = words_of(prompt_, text, name);
  const auto& [before, after] = model_.tokenizer().pipeline().frame;
  const std::size_t room = room_beside(before.size() + after.size());
  PooledInput input{.ids = before, .unpooled = unpooled_, .is_truncated = words.ids.size() > room};
  if (input.is_truncated && !options_.truncate)
    refuse_length(with_opening(name, text), before.size() + words.ids.size() + after.size(), words.is_whole);
  const std::span<const TokenId> kept = cut(words.ids, room);
  input.ids.insert(input.ids.end(), kept.begin(), kept.end());
  input.ids.insert(input.ids.end(), after.begin(), after.end());
  return checked(std::move(input), name);
}

PooledInput InputMaker::of_ids(std::span<const TokenId> ids, std::string_view name) const {
  if (options_.prompt || options_.prompt_name)
    fail("{} is token ids, which are read as they are. Leave out the prompt, or give text", name);
  if (std::ssize(ids) <= embedder_.max_tokens) return checked({.ids = {ids.begin(), ids.end()}}, name);
  if (!options_.truncate) refuse_length(name, ids.size(), true);
  // The special tokens around them stay, as they would for a text.
  const SpecialFrame frame = model_.has_tokenizer() ? model_.tokenizer().pipeline().frame : SpecialFrame();
  const auto before = ids.first(shared_length(ids, frame.before));
  const bool is_closed =
      ids.size() > frame.after.size() && std::ranges::equal(ids.last(frame.after.size()), frame.after);
  const auto after = ids.last(is_closed ? frame.after.size() : 0);
  const std::size_t special = before.size() + after.size();
  const std::size_t room = room_beside(special);
  PooledInput input{.is_truncated = true};
  for (const auto part : {before, cut(ids.subspan(before.size(), ids.size() - special), room), after})
    input.ids.insert(input.ids.end(), part.begin(), part.end());
  return checked(std::move(input), name);
}

std::vector<TokenId> InputMaker::query_ids(std::string_view query) const {
  Words words = words_of(prompt_, query, "the query");
  if (std::ssize(words.ids) > embedder_.max_tokens && !options_.truncate)
    refuse_length(with_opening("the query", query), words.ids.size(), words.is_whole);
  return std::move(words.ids);
}

PooledInput InputMaker::of_pair(std::span<const TokenId> query, std::string_view text, std::string_view name) const {
  const Words words = words_of("", text, name);
  std::span<const TokenId> second = words.ids;
  const std::size_t special = pair_frame_.size() - 2;
  const std::size_t room = room_beside(special);
  PooledInput input{.unpooled = unpooled_, .is_truncated = query.size() + second.size() > room};
  if (input.is_truncated) {
    if (!options_.truncate) {
      refuse_length(with_opening(name, text) + ", with the query,", special + query.size() + second.size(),
                    words.is_whole);
    }
    // The longer of the two loses tokens first, and the shorter keeps up to half of the room.
    auto [shorter, longer] = query.size() <= second.size() ? std::tie(query, second) : std::tie(second, query);
    shorter = cut(shorter, room / 2);
    longer = cut(longer, room - shorter.size());
  }
  const bool has_types =
      embedder_.marks_token_types && graph_.encoder_only && graph_.encoder_only->type_rows != kAbsent;
  for (const PairPart& part : pair_frame_) {
    const auto ids = part.id == PairPart::kFirstText    ? query
                     : part.id == PairPart::kSecondText ? second
                                                        : std::span(&part.id, 1);
    input.ids.insert(input.ids.end(), ids.begin(), ids.end());
    if (has_types) input.types.resize(input.ids.size(), part.type);
  }
  return checked(std::move(input), name);
}

}  // namespace strop
