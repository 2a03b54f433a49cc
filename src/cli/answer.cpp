#include "cli/answer.h"

#include <numeric>
#include <utility>

#include "base/error.h"
#include "base/system.h"
#include "base/thread_pool.h"
#include "cli/output.h"
#include "cli/progress.h"
#include "cli/signals.h"
#include "generate/model_state.h"
#include "program/device_row.h"
#include "strop/runtime.h"

namespace strop::cli {

void drain(ChatStream& stream, Shown shown, const LoadOptions& loading, Statistics& statistics) {
  const bool packs_late = loading.quick_start && device_row(loading.device).packs_late;
  std::size_t written = 0;
  bool is_reasoning = false;
  std::optional<Spinner> spinner;
  for (int step = 0;; ++step) {
    if (step == 0) spinner.emplace("reading the prompt");
    if (step == 1 && packs_late) spinner.emplace("packing the weights");
    if (step == (packs_late ? 2 : 1) && shown == Shown::kNothing) spinner.emplace("writing");
    const double start = now_seconds();
    const std::optional<ChatPiece> piece = stream.next(CaughtSignals::poll);
    if (!piece) return;
    (step == 0 ? statistics.first_token_seconds : statistics.step_seconds.emplace_back()) = now_seconds() - start;
    if (shown == Shown::kNothing) continue;
    spinner.reset();
    const std::vector<TokenId>& ids = stream.generated().ids;
    if (shown == Shown::kIds) {
      if (written < ids.size()) write_output(fmt::format("{}{}", written++ == 0 ? "" : " ", ids.back()));
      continue;
    }
    if (!piece->reasoning.empty()) write_reasoning(piece->reasoning);
    is_reasoning = is_reasoning || !piece->reasoning.empty();
    const bool reasoning_is_over = !piece->text.empty() || stream.generated().finish_reason != FinishReason::kNone;
    if (reasoning_is_over && std::exchange(is_reasoning, false)) write_reasoning("\n\n");
    write_output(piece->text);
  }
}

AnswerSummary summarize(const Model& model, const LoadOptions& loading, const GenerateOptions& options,
                        const ChatReply& result, const Statistics& statistics) {
  const int threads = loading.threads != 0 ? loading.threads : default_threads();
  const DeviceRow& device = device_row(loading.device);
  std::optional<double> rate;
  // Without the first step, which also packs exact weights, unless it is the only one. On a GPU that step packs
  // nothing, and computes several of the tokens after it.
  const auto steps =
      std::span(statistics.step_seconds).subspan(device.packs_late && statistics.step_seconds.size() > 1 ? 1 : 0);
  if (!steps.empty()) rate = static_cast<double>(steps.size()) / std::accumulate(steps.begin(), steps.end(), 0.0);
  const std::string drafts = result.drafted_tokens > 0 ? fmt::format(" | drafts: {} of {} accepted",
                                                                     result.accepted_tokens, result.drafted_tokens)
                                                       : "";
  // As text, because a 64-bit seed does not survive readers that hold JSON numbers as doubles.
  std::optional<std::string> seed;
  if (options.temperature > 0 && options.seed) seed = std::to_string(*options.seed);
  const Report record = Report::record()
                            .add("text", result.text)
                            .add("reasoning", result.reasoning)
                            .add("ids", Report::list(result.ids))
                            .add("finish_reason", to_string(result.finish_reason))
                            .add("seed", seed)
                            .add("prompt_tokens", statistics.prompt_tokens)
                            .add("cached_tokens", result.cached_tokens)
                            .add("drafted_tokens", result.drafted_tokens)
                            .add("accepted_tokens", result.accepted_tokens)
                            .add("load_seconds", statistics.load_seconds)
                            .add("first_token_seconds", statistics.first_token_seconds)
                            .add("decode_tokens_per_second", rate)
                            .add("device", device.name)
                            .add("isa", isa())
                            .add("threads", threads);
  const std::string runner = device.label(threads);
  const std::string line = fmt::format(
      "{}, {} weights | load {:.2f} s | prompt {} tokens{}, {:.2f} s | output {} tokens{}"
      "{} | finish: {}{}",
      runner, model.state().graph().weights_name, statistics.load_seconds, statistics.prompt_tokens,
      result.cached_tokens > 0 ? fmt::format(" ({} cached)", result.cached_tokens) : "", statistics.first_token_seconds,
      result.ids.size(), rate ? fmt::format(", {:.1f} tokens/s", *rate) : "", drafts, to_string(result.finish_reason),
      seed ? " | seed " + *seed : "");
  return {record, line};
}

}  // namespace strop::cli
