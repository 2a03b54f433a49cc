#include "cli/shared_options.h"

#include <limits>

#include "base/thread_pool.h"
#include "cli/progress.h"
#include "program/device_row.h"
#include "weights/policy.h"

namespace strop::cli {

void add_model_arguments(Command& command, ModelArguments& model) {
  command
      .required("MODEL", model.path_or_name,
                "A checkpoint folder, a GGUF file, or a hub name such as owner/repo:Q4_K_M")
      .option("-w,--weights", model.options.weights,
              weight_format_names() + "; a list such as q4,attention=q8; or POLICY.json")
      .option("--kv", model.options.kv,
              "KV cache: f32, f16, q8, q4, q2, q1, or settings such as keys=q8,values=q4 (default: f32 with exact "
              "weights, else f16)")
      .option("--tuning", model.options.tuning, "A replayed tuning.json, or none (default: the installed one)")
      .option("--ple-hot", model.options.ple_hot, 0, std::numeric_limits<int>::max(),
              "Gemma 4: rows of per-layer embeddings kept in memory (default: 64 MB of them)")
      .option("--ple-text", model.options.ple_text,
              "A text whose most frequent tokens get those rows (default: learned in use)")
      .flag("--long-context", model.options.long_context,
            "Phi-3 and others with LongRoPE: the whole context, by the frequencies for long texts");
  add_choice_options(command, model.options.revision, model.options.adapter);
  add_backend_options(command, model.options);
  add_threads_option(command, model.options.threads);
}

Model load_model(const ModelArguments& model) {
  const Spinner spinner("loading the model");
  return Model(model.path_or_name, model.options);
}

void add_backend_options(Command& command, LoadOptions& options) {
  add_device_option(command, options.device);
  command.negative_flag("--no-graphs", options.graphs, "On a GPU: launch the same kernels one by one");
}

void add_choice_options(Command& command, std::string& revision, std::string& adapter) {
  command.option("--revision", revision, "The branch, tag or commit of a hub name (default: main)")
      .option("--adapter", adapter, "A LoRA adapter's folder or hub name, or none (default: the one in MODEL, if any)");
}

void add_device_option(Command& command, std::string& device) {
  command.option("--device", device, device_names() + "; auto is the CPU");
}

void add_draft_options(Command& command, LoadOptions& options) {
  command
      .option("--draft", options.draft,
              "What guesses tokens ahead, for the same output sooner: lookup in the text, a smaller MODEL, or none; "
              "auto is lookup on the CPU")
      .option("--draft-weights", options.draft_weights, "As --weights, for a draft model");
}

void add_batching_options(Command& command, LoadOptions& options) {
  command
      .option("--parallel", options.parallel, 0, LoadOptions::kMostParallel,
              "Most requests that run at once; 0 follows free memory")
      .option("--cache-mb", options.cache_mb,
              "Memory for the KV caches of all requests and of cached prompts; 0 is half of what is free");
}

void add_threads_option(Command& command, int& threads) {
  command.option("-t,--threads", threads, 0, ThreadPool::kMaxThreads, "0: one for each available core");
}

void add_timing_options(Command& command, TimingPlan& plan) {
  constexpr int kMostRepeats = 10'000;
  constexpr int kLongestMs = 60'000;
  command.option("--rounds", plan.rounds, 1, kMostRepeats, "Rounds, each in another order")
      .option("--samples", plan.samples, 1, kMostRepeats, "Samples of each measurement in a round")
      .option("--sample-ms", plan.sample_ms, 0, kLongestMs, "Shortest length of a sample")
      .option("--warmup-ms", plan.warmup_ms, 0, kLongestMs, "Untimed work before each measurement");
}

}  // namespace strop::cli
