#include "base/error.h"
#include "generate/sampler.h"
#include "serve/logprobs.h"

namespace strop::serve {
namespace {

// Each takes about a kilobyte until the reply is sent.
constexpr std::size_t kMostWholeLogprobs = 200'000;

// Words one completion's reply, whole or as a stream of chunks.
class Responder {
 public:
  Responder(Engine& engine, const Request& request, bool is_chat)
      : engine_(engine),
        poll_(request.poll),
        completion_(read_completion(engine, parse_body(request.body), is_chat)),
        id_(fmt::format("{}cmpl-{:08x}{:08x}", is_chat ? "chat" : "", fresh_seed(), fresh_seed())) {
    completion_.options.cache_scope = key_of(request);
    request.admit();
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
        send(to_json(envelope(Report::list().push(choice(index, piece, reason, opens)))),
             !opens && reason == FinishReason::kNone);
      };
      if (completion_.is_chat) send_choice({}, FinishReason::kNone, true);
      const FinishReason reason = produce([&](const Piece& piece) { send_choice(piece, FinishReason::kNone, false); });
      send_choice({}, reason, false);
    }
    if (completion_.streams_usage) send(to_json(envelope(Report::list()).add("usage", usage())), false);
  }

 private:
  FinishReason produce(const std::function<void(const Piece&)>& receive) {
    offset_ = 0;
    const Outcome outcome = choices_.produce_next(poll_, receive);
    last_ = outcome;
    total_.prompt_tokens += outcome.prompt_tokens;
    total_.cached_tokens += outcome.cached_tokens;
    total_.completion_tokens += outcome.completion_tokens;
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
      const Tokenizer& tokenizer = engine_.model.tokenizer();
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
        .add("model", engine_.options.name)
        .add("choices", std::move(choices));
    return result;
  }

  Report usage() const {
    return Report::record()
        .add("prompt_tokens", total_.prompt_tokens)
        .add("completion_tokens", total_.completion_tokens)
        .add("total_tokens", total_.prompt_tokens + total_.completion_tokens)
        .add("prompt_tokens_details", Report::record().add("cached_tokens", total_.cached_tokens));
  }

  const Engine& engine_;
  Poll poll_;
  Completion completion_;
  Choices choices_{engine_, completion_};
  std::string id_;
  std::time_t created_ = std::time(nullptr);
  Outcome last_;
  Outcome total_;
  std::size_t offset_ = 0;
};

Reply complete(Engine& engine, const Request& request, bool is_chat) {
  const auto responder = std::make_shared<Responder>(engine, request, is_chat);
  if (!responder->streams()) return reply_with(responder->whole());
  return {.events = [responder](const SendEvent& send) { responder->stream(send); }};
}

Report model_report(const Engine& engine) {
  return Report::record()
      .add("id", engine.options.name)
      .add("object", "model")
      .add("created", engine.started)
      .add("owned_by", "strop");
}

}  // namespace

Reply chat_completions(Engine& engine, const Request& request) { return complete(engine, request, true); }
Reply completions(Engine& engine, const Request& request) { return complete(engine, request, false); }

Reply list_models(Engine& engine, const Request& /*request*/) {
  return reply_with(Report::record().add("object", "list").add("data", Report::list().push(model_report(engine))));
}

// Any name will do, as in a completion request, since many clients cannot change theirs.
Reply describe_served_model(Engine& engine, const Request& /*request*/) { return reply_with(model_report(engine)); }

}  // namespace strop::serve
