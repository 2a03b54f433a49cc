#include "bench/draft_bench.h"

#include <array>

#include "base/error.h"
#include "generate/model_state.h"
#include "measure/machine.h"
#include "strop/chat.h"

namespace strop {
namespace {

constexpr const char* kCopyPrompt =
    "Repeat the following text exactly.\n\n"
    "The ferry leaves the north pier at seven every morning and reaches the island about an hour later. Passengers "
    "who bring a bicycle should arrive early, because the rack on the lower deck holds only twelve. In winter the "
    "crossing is often rough, and the captain may wait in the harbour until the wind drops. Tickets are sold at the "
    "small green hut beside the fish market, and children under five travel for free. The last boat returns at sunset.";
constexpr const char* kEditPrompt = R"(Add type hints to this function:

```python
def summarize(orders):
    total = 0
    largest = None
    for order in orders:
        if order.status == "cancelled":
            continue
        total += order.price * order.quantity
        if largest is None or order.price > largest.price:
            largest = order
    average = total / len(orders) if orders else 0
    return {"total": total, "average": average, "largest": largest}
```)";
constexpr const char* kFreshPrompt = "Write a short story about a lighthouse keeper.";

struct NamedPrompt {
  std::string name;
  std::string text;
};

std::vector<NamedPrompt> prompts_of(const DraftWorkload& workload) {
  std::vector<NamedPrompt> prompts;
  for (const std::string& text : workload.prompts) prompts.push_back({std::to_string(prompts.size() + 1), text});
  if (!prompts.empty()) return prompts;
  return {{"copy", kCopyPrompt}, {"edit", kEditPrompt}, {"fresh", kFreshPrompt}};
}

std::vector<TokenId> ids_as_run(const Model& model, const std::string& text) {
  const auto chat = model.is_encoder_decoder() ? std::nullopt : ChatTemplate::find(model.tokenizer());
  return chat ? chat->encode(std::vector<ChatMessage>{{"user", text}}) : encode_prompt(model, text);
}

// One prompt's answer, plain or drafted.
class TimedAnswer {
 public:
  TimedAnswer(const Model& model, std::span<const TokenId> prompt, int tokens, bool drafts)
      : model_(model), prompt_(prompt), tokens_(tokens), drafts_(drafts) {}

  void start() {
    model_.state().drafting.enabled = drafts_;
    stream_ = model_.stream(prompt_, {.max_tokens = tokens_});
    stream_->next();
  }

  const Generation& finish() {
    while (stream_->next()) {
    }
    return stream_->result();
  }

  // `equal` becomes false if any of its turns strays from `expected`.
  Contender contender(const std::vector<TokenId>& expected, bool& equal) {
    return {drafts_ ? "drafted" : "plain", [this, &expected, &equal] { equal = finish().ids == expected && equal; },
            [this] { start(); }};
  }

 private:
  const Model& model_;
  std::span<const TokenId> prompt_;
  int tokens_;
  bool drafts_;
  std::optional<Stream> stream_;
};

BenchResult time_prompt(const Model& model, const NamedPrompt& prompt, int tokens, const TimingPlan& plan) {
  enum : std::size_t { kPlain, kDrafted };
  const std::vector<TokenId> ids = ids_as_run(model, prompt.text);
  TimedAnswer plain(model, ids, tokens, false);
  TimedAnswer drafted(model, ids, tokens, true);
  // This is the warm-up, and what every later answer of either kind must equal.
  drafted.start();
  const Generation answer = drafted.finish();
  if (answer.ids.size() < 2)
    fail("prompt {} gets an answer of under two tokens, so there is nothing to time", prompt.name);

  bool equal = true;
  const Timings timings =
      time_contenders(std::array{plain.contender(answer.ids, equal), drafted.contender(answer.ids, equal)}, plan);
  const auto timed_tokens = static_cast<double>(answer.ids.size() - 1);
  return {
      Report::record()
          .add("name", "prompt", prompt.name)
          .add("prompt_tokens", "in", ids.size())
          .add("tokens", "out", answer.ids.size())
          .add("drafted_tokens", "drafted", answer.drafted_tokens)
          .add("accepted_tokens", "accepted", answer.accepted_tokens)
          .add("plain_tokens_per_second", "plain, tokens/s", timings.rate(kPlain, timed_tokens))
          .add("drafted_tokens_per_second", "drafted, tokens/s", timings.rate(kDrafted, timed_tokens))
          .add("speedup", "paired ratio", timings.speedup(kDrafted, kPlain))
          .add("same_tokens", "same tokens", equal)
          .add("prompt", prompt.text)
          .add("answer", answer.text)
          .add("timings", timings.raw()),
      equal ? timings.failure()
            : fmt::format("drafting changed the answer to prompt {}. Use --draft none, and report this", prompt.name)};
}

}  // namespace

BenchResult bench_draft(const std::string& path_or_name, const LoadOptions& options, const DraftWorkload& workload,
                        const TimingPlan& plan) {
  const Model model(path_or_name, options);
  if (!model.state().drafting.enabled) fail("there is no drafting to measure. Give the draft lookup or a model");
  Report rows = Report::list();
  std::optional<std::string> failure;
  for (const NamedPrompt& prompt : prompts_of(workload)) {
    BenchResult row = time_prompt(model, prompt, workload.tokens, plan);
    rows.push(std::move(row.report));
    if (!failure) failure = row.failure;
  }
  return {Report::record()
              .add("model", "model", path_or_name)
              .add("weights", "weights", model.state().graph().weights_name)
              .add("draft", "draft", options.draft)
              .add("draft_weights", options.draft_weights)
              .add("rounds", "rounds", plan.rounds)
              .add("status", "status", failure ? "INCOMPLETE" : "complete")
              .add("machine", "Machine", describe_machine(model.state().session.threads()))
              .add("prompts", "Decoding, median [min, max]", std::move(rows)),
          failure};
}

}  // namespace strop
