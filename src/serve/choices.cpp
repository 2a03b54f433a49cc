#include "serve/choices.h"

#include <algorithm>

#include "generate/stop_filter.h"

namespace strop::serve {
namespace {

using Receiver = std::function<void(const Piece&)>;

Outcome generate_choice(ChatStream stream, std::size_t prompt_tokens, const Poll& poll, const Receiver& receive) {
  const Generation& result = stream.generated();
  std::size_t steps_sent = 0;
  while (std::optional<ChatPiece> next = stream.next(poll)) {
    Piece piece{.text = std::move(next->text), .reasoning = std::move(next->reasoning)};
    for (; steps_sent < result.logprobs.size(); ++steps_sent) {
      piece.ids.push_back(result.ids[steps_sent]);
      piece.steps.push_back(result.logprobs[steps_sent]);
    }
    if (!piece.text.empty() || !piece.reasoning.empty() || !piece.steps.empty()) receive(piece);
  }
  return {stream.result().finish_reason, static_cast<int>(prompt_tokens), result.cached_tokens,
          static_cast<int>(result.ids.size())};
}

// Line by line, so that a streaming client has each line as soon as it is done.
Outcome translate_choice(const ServedModel& served, std::string_view source, const GenerateOptions& options,
                         const Poll& poll, const Receiver& receive) {
  StopFilter stops(options.stop);
  const auto send = [&](std::string text) {
    if (!text.empty()) receive({std::move(text)});
  };
  Outcome outcome;
  bool is_cut = false;
  while (!source.empty() && !stops.stopped() && !is_cut) {
    poll();
    const std::string line(source.substr(0, std::min(source.find('\n'), source.size() - 1) + 1));
    source.remove_prefix(line.size());
    TranslateOptions settings = served.listing.translate_options();
    Translation translation = translate(served.model, {&line, 1}, settings, poll).front();
    // A client's generous limit must not replace the cap that ends a repeating sentence, so it applies only if passed.
    const int tokens_left = options.max_tokens - outcome.completion_tokens;
    is_cut = translation.output_tokens > tokens_left;
    if (is_cut) {
      settings.split_sentences = false;
      // The cap holds for each piece, and even an unsplit line may have several.
      for (settings.max_tokens = tokens_left; translation.output_tokens > tokens_left; settings.max_tokens /= 2) {
        translation =
            settings.max_tokens == 0 ? Translation() : translate(served.model, {&line, 1}, settings, poll).front();
      }
    }
    // It is the one sign of a missing part that every client knows.
    if (is_cut || translation.incomplete_sentences > 0) outcome.finish_reason = FinishReason::kLength;
    outcome.incomplete_sentences += translation.incomplete_sentences;
    outcome.unknown_characters += translation.unknown_characters;
    outcome.prompt_tokens += translation.source_tokens;
    outcome.completion_tokens += translation.output_tokens;
    send(stops.push(translation.text));
  }
  send(stops.finish());
  if (stops.stopped()) outcome.finish_reason = FinishReason::kStop;
  return outcome;
}

}  // namespace

std::size_t count_choices(const Completion& completion) {
  return (completion.prompts.size() + completion.sources.size()) * completion.choices_per_prompt;
}

Choices::Choices(const ServedModel& served, const Completion& completion)
    : served_(served),
      completion_(completion),
      streams_(count_choices(completion), [this](std::size_t index) { return start(index); }) {}

ChatStream Choices::start(std::size_t index) const {
  GenerateOptions options = completion_.options;
  if (options.seed) options.seed = *options.seed + index % completion_.choices_per_prompt;
  options.is_read_later = index > 0;
  const std::vector<TokenId>& prompt = completion_.prompts[index / completion_.choices_per_prompt];
  return completion_.is_chat ? served_.chat->stream(prompt, options)
                             : ChatStream(served_.model.stream(prompt, options));
}

Outcome Choices::produce_next(const Poll& poll, const Receiver& receive) {
  const std::size_t index = next_++;
  if (!completion_.sources.empty())
    return translate_choice(served_, completion_.sources[index], completion_.options, poll, receive);
  const std::size_t prompt_tokens = completion_.prompts[index / completion_.choices_per_prompt].size();
  Outcome outcome = generate_choice(streams_.take(), prompt_tokens, poll, receive);
  // A prompt counts once.
  if (index % completion_.choices_per_prompt > 0) outcome.prompt_tokens = outcome.cached_tokens = 0;
  return outcome;
}

}  // namespace strop::serve
