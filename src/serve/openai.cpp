#include "base/error.h"
#include "generate/sampler.h"
#include "serve/logprobs.h"
#include "serve/routes.h"

namespace strop::serve {
namespace {

// Each takes about a kilobyte until the reply is sent.
constexpr std::size_t kMostWholeLogprobs = 200'000;

// Words one completion's reply, whole or as a stream of chunks.
class Responder {
 public:
  Responder(Call& call, const Json& body, bool is_chat)
      : served_(call.use_model(body["model"].string_or(""), kGenerators)),
        tally_(call.tally),
        poll_(call.request.poll),
        completion_(read_completion(served_, body, is_chat)),
        id_(fmt::format("{}cmpl-{:08x}{:08x}", is_chat ? "chat" : "", fresh_seed(), fresh_seed())) {
    completion_.options.cache_scope = key_of(call.request);
    call.admit();
  }

  bool streams() const { return completion_.streams; }

  Report whole() {
    Report choices = Report::list();
    std::size_t logprobs = 0;
    for (std::size_t index = 0; index < count_choices(completion_); ++index) {
      Piece all;
      const FinishReason reason = produce([&](const Piece& piece) {
        for (const StepLogprobs& step : piece.steps) logprobs += 1 + step.likeliest.size();
        if (logprobs > kMostWholeLogprobs)
          fail("the reply has more than {} logprobs. Ask for a stream", kMostWholeLogprobs);
        all.text += piece.text;
        all.reasoning += piece.reasoning;
        all.ids.insert(all.ids.end(), piece.ids.begin(), piece.ids.end());
        all.steps.insert(all.steps.end(), piece.steps.begin(), piece.steps.end());
      });
      choices.push(choice(index, all, reason, true));
    }
    return envelope(std::move(choices)).add("usage", usage());
  }

  void stream(const SendEvent& send) {
    for (std::size_t index = 0; index < count_choices(completion_); ++index) {
      const auto send_choice = [&](const Piece& piece, FinishReason reason, bool opens) {
        send({.data = to_json(envelope(Report::list().push(choice(index, piece, reason, opens)))),
              .is_urgent = !opens && reason == FinishReason::kNone});
      };
      if (completion_.is_chat) send_choice({}, FinishReason::kNone, true);
      const FinishReason reason = produce([&](const Piece& piece) { send_choice(piece, FinishReason::kNone, false); });
      send_choice({}, reason, false);
    }
    if (completion_.streams_usage) send({.data = to_json(envelope(Report::list()).add("usage", usage()))});
    send({.data = "[DONE]"});
  }

 private:
  FinishReason produce(const std::function<void(const Piece&)>& receive) {
    offset_ = 0;
    const Outcome outcome = choices_.produce_next(poll_, [&](const Piece& piece) {
      tally_.note_first_token();
      receive(piece);
    });
    last_ = outcome;
    tally_.prompt_tokens += outcome.prompt_tokens;
    tally_.cached_tokens += outcome.cached_tokens;
    tally_.output_tokens += outcome.completion_tokens;
    return outcome.finish_reason;
  }

  Report choice(std::size_t index, const Piece& piece, FinishReason reason, bool opens) {
    Report result = Report::record().add("index", index);
    if (completion_.is_chat) {
      Report message = Report::record();
      if (opens) message.add("role", "assistant");
      const bool only_reasons = streams() && piece.text.empty() && !piece.reasoning.empty();
      if (opens || (reason == FinishReason::kNone && !only_reasons)) message.add("content", piece.text);
      if (!piece.reasoning.empty()) message.add("reasoning_content", piece.reasoning);
      result.add(streams() ? "delta" : "message", std::move(message));
    } else {
      result.add("text", piece.text);
    }
    Report logprobs;
    if (completion_.options.logprobs && (!streams() || !piece.steps.empty())) {
      const Tokenizer& tokenizer = served_.model.tokenizer();
      logprobs = completion_.is_chat ? chat_logprobs(tokenizer, piece) : completion_logprobs(tokenizer, piece, offset_);
    }
    // OpenAI has no word for a full context.
    const Report finish =
        reason == FinishReason::kNone ? Report() : Report(reason == FinishReason::kStop ? "stop" : "length");
    result.add("logprobs", std::move(logprobs)).add("finish_reason", finish);
    if (reason != FinishReason::kNone && last_.incomplete_sentences + last_.unknown_characters > 0) {
      result.add("losses", Report::record()
                               .add("incomplete_sentences", last_.incomplete_sentences)
                               .add("unknown_characters", last_.unknown_characters));
    }
    return result;
  }

  Report envelope(Report choices) const {
    Report result = Report::record();
    result.add("id", id_)
        .add("object", !completion_.is_chat ? "text_completion"
                       : streams()          ? "chat.completion.chunk"
                                            : "chat.completion")
        .add("created", created_)
        .add("model", served_.listing.name)
        .add("choices", std::move(choices));
    return result;
  }

  Report usage() const {
    return Report::record()
        .add("prompt_tokens", tally_.prompt_tokens)
        .add("completion_tokens", tally_.output_tokens)
        .add("total_tokens", tally_.prompt_tokens + tally_.output_tokens)
        .add("prompt_tokens_details", Report::record().add("cached_tokens", tally_.cached_tokens));
  }

  const ServedModel& served_;
  Tally& tally_;
  Poll poll_;
  Completion completion_;
  Choices choices_{served_, completion_};
  std::string id_;
  std::time_t created_ = std::time(nullptr);
  Outcome last_;
  std::size_t offset_ = 0;
};

Reply complete(Call& call, bool is_chat) {
  const auto responder = std::make_shared<Responder>(call, parse_body(call.request.body), is_chat);
  if (!responder->streams()) return reply_with(responder->whole());
  return {.events = [responder](const SendEvent& send) { responder->stream(send); }};
}

}  // namespace

Reply chat_completions(Call& call) { return complete(call, true); }
Reply completions(Call& call) { return complete(call, false); }

}  // namespace strop::serve
