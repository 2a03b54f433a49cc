#include "serve/choices.h"

#include <algorithm>

#include "generate/stop_filter.h"
#include "grammar/answer_shape.h"
#include "tokenizer/token_text.h"

namespace strop::serve {

Choices::Choices(Call& call, const ServedModel& served, Completion completion)
    : call_(call), served_(served), completion_(std::move(completion)) {
  completion_.options.cache_scope = key_of(call.request);
  check_completion(served, completion_);
  call.admit();
}

std::size_t Choices::size() const {
  return (completion_.prompts.size() + completion_.sources.size()) * completion_.choices_per_prompt;
}

Outcome Choices::produce_next(const Receiver& receive) {
  const std::size_t index = next_++;
  return completion_.sources.empty() ? generate(index, receive) : translate_source(completion_.sources[index], receive);
}

ChatStream Choices::start(std::size_t index) const {
  GenerateOptions options = completion_.options;
  if (options.seed) options.seed = *options.seed + index % completion_.choices_per_prompt;
  options.is_read_later = index > 0;
  // A stream does not say which one it found, so generate() looks for them.
  if (completion_.names_its_stop) options.stop.clear();
  const std::vector<TokenId>& prompt = completion_.prompts[index / completion_.choices_per_prompt];
  return completion_.is_chat ? served_.chat->stream(prompt, options, completion_.tools)
                             : ChatStream(served_.model.stream(prompt, options));
}

// Each stream builds a grammar of its own, which may take 100 MB, so only a few of those start together.
ChatStream Choices::take_stream(std::size_t index) {
  constexpr std::size_t kMostGrammars = 8;
  const bool has_grammar = has_shape(completion_.options) || !completion_.tools.tools.empty();
  const std::size_t together = has_grammar ? kMostGrammars : size();
  if (index % together == 0)
    streams_.emplace(std::min(together, size() - index), [this, index](std::size_t i) { return start(index + i); });
  return streams_->take();
}

Outcome Choices::generate(std::size_t index, const Receiver& receive) {
  const Poll& poll = call_.request.poll;
  const std::optional<int> likeliest = completion_.options.logprobs;
  const std::vector<TokenId>& prompt = completion_.prompts[index / completion_.choices_per_prompt];
  // A prompt counts once, and is scored once.
  const bool is_first_of_prompt = index % completion_.choices_per_prompt == 0;
  Tally& tally = call_.tally;
  ChatStream stream = take_stream(index);
  const Generation& generated = stream.generated();
  if (is_first_of_prompt) tally.prompt_tokens += std::ssize(prompt);
  std::size_t offset = 0;
  if (!completion_.echoes.empty()) {
    const std::string& text = completion_.echoes[index / completion_.choices_per_prompt];
    if (likeliest && is_first_of_prompt) echoed_ = score_prompt(served_.model, prompt, text, *likeliest, poll);
    receive({{.text = text}, echoed_.tokens});
    offset = count_characters(text);
  }

  StopFilter stops(completion_.names_its_stop ? completion_.options.stop : std::vector<std::string>());
  const Tally before = tally;
  for (std::size_t scored = 0; !stops.stopped();) {
    std::optional<ChatPiece> next = stream.next(poll);
    if (!next) break;
    tally.note_first_token();
    tally.cached_tokens = before.cached_tokens + (is_first_of_prompt ? generated.cached_tokens : 0);
    tally.output_tokens = before.output_tokens + std::ssize(generated.ids);
    if (!next->reasoning.empty()) tally.reasoning_tokens = before.reasoning_tokens + std::ssize(generated.ids);
    Piece piece{std::move(*next)};
    piece.text = stops.push(piece.text);
    if (!piece.calls.empty() || generated.finish_reason != FinishReason::kNone) piece.text += stops.finish();
    if (stops.stopped()) piece.calls.clear();
    for (; scored < generated.logprobs.size(); ++scored) {
      piece.tokens.push_back({.id = generated.ids[scored], .logprobs = generated.logprobs[scored], .offset = offset});
      offset += count_characters(token_bytes(served_.model.tokenizer(), generated.ids[scored]));
    }
    if (!piece.text.empty() || !piece.reasoning.empty() || !piece.calls.empty() || !piece.tokens.empty())
      receive(piece);
  }
  ChatReply reply = stream.result();
  // Those who score a text ask for one more token, and drop the last entry unseen. It must not be the prompt's.
  if (echoed_.stop && reply.ids.empty() && reply.finish_reason == FinishReason::kStop) receive({{}, {*echoed_.stop}});
  return {.finish_reason = stops.stopped() ? FinishReason::kStop : reply.finish_reason,
          .calls = std::move(reply.tool_calls),
          .stop_string = stops.found()};
}

// Line by line, so that a streaming client has each line as soon as it is done.
Outcome Choices::translate_source(std::string_view source, const Receiver& receive) {
  const GenerateOptions& options = completion_.options;
  const Poll& poll = call_.request.poll;
  StopFilter stops(options.stop);
  const auto send = [&](std::string text) {
    call_.tally.note_first_token();
    if (!text.empty()) receive({{.text = std::move(text)}});
  };
  Outcome outcome;
  int tokens_left = options.max_tokens;
  bool is_cut = false;
  while (!source.empty() && !stops.stopped() && !is_cut) {
    poll();
    const std::string line(source.substr(0, std::min(source.find('\n'), source.size() - 1) + 1));
    source.remove_prefix(line.size());
    TranslateOptions settings = served_.listing.translate_options();
    Translation translation = translate(served_.model, {&line, 1}, settings, poll).front();
    // A client's generous limit must not replace the cap that ends a repeating sentence, so it applies only if passed.
    is_cut = translation.output_tokens > tokens_left;
    if (is_cut) {
      settings.split_sentences = false;
      // The cap holds for each piece, and even an unsplit line may have several.
      for (settings.max_tokens = tokens_left; translation.output_tokens > tokens_left; settings.max_tokens /= 2) {
        translation =
            settings.max_tokens == 0 ? Translation() : translate(served_.model, {&line, 1}, settings, poll).front();
      }
    }
    // It is the one sign of a missing part that every client knows.
    if (is_cut || translation.incomplete_sentences > 0) outcome.finish_reason = FinishReason::kLength;
    outcome.incomplete_sentences += translation.incomplete_sentences;
    outcome.unknown_characters += translation.unknown_characters;
    call_.tally.prompt_tokens += translation.source_tokens;
    call_.tally.output_tokens += translation.output_tokens;
    tokens_left -= translation.output_tokens;
    send(stops.push(translation.text));
  }
  send(stops.finish());
  if (stops.stopped()) outcome.finish_reason = FinishReason::kStop;
  outcome.stop_string = stops.found();
  return outcome;
}

void add_losses(const Outcome& outcome, Report& record) {
  if (outcome.incomplete_sentences + outcome.unknown_characters == 0) return;
  record.add("losses", Report::record()
                           .add("incomplete_sentences", outcome.incomplete_sentences)
                           .add("unknown_characters", outcome.unknown_characters));
}

}  // namespace strop::serve
