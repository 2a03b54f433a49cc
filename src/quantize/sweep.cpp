#include "quantize/sweep.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "formats/gguf_file.h"
#include "models/cache_layout.h"
#include "models/footprint.h"
#include "quantize/logit_file.h"
#include "quantize/model_probe.h"
#include "quantize/pass_contenders.h"
#include "quantize/text_windows.h"
#include "runtime/forward.h"

namespace strop {
namespace {

using Windows = std::vector<std::vector<TokenId>>;

struct SweepCandidate {
  ModelLocation location;
  LoadOptions options;
  SweepRow row;
};

// Experts are most of their model's bytes, so it is worth knowing what narrowing only them costs.
std::vector<std::string> default_policies(const ModelGraph& model) {
  std::vector<std::string> policies{"q8", "q6", "q5", "q4", "q3"};
  if (std::ranges::count(model.roles, TensorClass::kExperts, &MatrixRole::kind) > 0)
    policies.emplace_back("q6,experts=q4");
  return policies;
}

// Another program's copy may have another graph, such as one without a head of its own.
void require_same_sizes(const Dimensions& original, const Dimensions& d, int context, const Checkpoint& checkpoint) {
  const auto sizes = [](const Dimensions& of) {
    return std::tuple(of.vocab_size, of.layers, of.width, of.heads, of.experts);
  };
  if (sizes(original) == sizes(d) && d.context_length >= context) return;
  fail("{}: its architecture or sizes are not MODEL's. Give a model that was quantised from MODEL",
       checkpoint.folder().string());
}

// An adapter that is asked for goes on every copy that brings none, or its effect would count as that copy's error.
ModelLocation locate_copy(const std::string& name, const std::string& adapter, const ModelLocation& original) {
  ModelLocation copy = locate_model(name, {});
  if (adapter == "none" || (!adapter.empty() && copy.adapter.empty())) copy.adapter = original.adapter;
  return copy;
}

// The exact model comes first.
std::vector<SweepCandidate> list_candidates(const SweepRequest& request, const ModelLocation& own,
                                            const ModelGraph& original, int context) {
  std::vector<SweepCandidate> candidates;
  const auto add = [&](const std::string& source, bool is_folder, const std::string& kv) {
    const ModelLocation location = is_folder ? locate_copy(source, request.options.adapter, own) : own;
    const std::string name =
        source + (is_folder && !is_gguf_file(location.model) ? " (folder)" : "") + (kv.empty() ? "" : " + KV " + kv);
    if (std::ranges::any_of(candidates, [&](const SweepCandidate& known) { return known.row.name == name; })) return;
    SweepCandidate candidate{.options = request.options};
    candidate.location = location;
    candidate.options.weights = is_folder ? "exact" : source;
    candidate.options.kv = kv;
    const OpenedModel opened = reopen_model(location, candidate.options);
    const ModelGraph& model = opened.graph;
    require_same_sizes(original.dimensions, model.dimensions, context, opened.checkpoint);
    const Footprint sizes = footprint(model);
    const std::size_t weight_bytes = sizes.packed_bytes + (model.ple_table ? model.ple_table->bytes() : 0);
    candidate.row = {
        name, source, kv_name(model.graph), weight_bytes, sizes.kv_bytes_per_token, kv_bytes(model, context)};
    candidates.push_back(std::move(candidate));
  };
  const bool only_kv = request.weights.empty() && request.quantized.empty();
  std::vector<std::string> policies;
  if (request.defaults || (only_kv && request.kv.empty())) policies = default_policies(original);
  policies.insert(policies.end(), request.weights.begin(), request.weights.end());
  if (only_kv && policies.empty()) policies.emplace_back("exact");

  add("exact", false, "");
  const std::vector<std::string> settings = request.kv.empty() ? std::vector<std::string>(1) : request.kv;
  for (const std::string& policy : policies) {
    for (const std::string& kv : settings) add(policy, false, kv);
  }
  for (const std::string& quantized : request.quantized) {
    for (const std::string& kv : settings) add(quantized, true, kv);
  }
  std::stable_sort(candidates.begin() + 1, candidates.end(), [](const SweepCandidate& a, const SweepCandidate& b) {
    return a.row.weight_bytes + a.row.kv_bytes > b.row.weight_bytes + b.row.kv_bytes;
  });
  return candidates;
}

// The first model that it measures becomes the reference for the rest.
class SweepMeter {
 public:
  SweepMeter(const SweepRequest& request, const SweepResult& sizes, const Windows& windows, int vocab_size)
      : request_(request),
        sizes_(sizes),
        windows_(windows),
        longest_(*std::ranges::max_element(windows, {}, &std::vector<TokenId>::size)),
        reference_row_(vocab_size),
        reference_(request.folder, sizes.tokens * vocab_size) {}

  void measure(Session& session, SweepRow& row, const std::function<void(double done)>& progress) {
    const bool first = reference_blocks_.empty();
    const Divergence quality = compare_logits(session, first, progress);
    std::vector<double> layer_errors = compare_blocks(session, first);
    const std::span<const TokenId> ids(longest_.data(), sizes_.decode_tokens + depth());
    const std::array contenders{prefilling(session, {longest_.data(), static_cast<std::size_t>(sizes_.prefill_tokens)}),
                                decoding(session, ids, depth())};
    row.timings = time_contenders(contenders, request_.plan);
    if (const auto failure = row.timings.failure()) throw Error(*failure);
    row.quality = quality;
    row.layer_errors = std::move(layer_errors);
    row.verdict = first ? Verdict::kReference : judge(quality);
  }

 private:
  std::size_t depth() const { return std::min(sizes_.prefill_tokens, sizes_.context - sizes_.decode_tokens); }

  Divergence compare_logits(Session& session, bool first, const std::function<void(double done)>& progress) {
    const std::size_t vocab_size = reference_row_.size();
    LogitComparison comparison(static_cast<int>(vocab_size));
    reference_.rewind();
    for (const std::span<const TokenId> window : windows_) {
      visit_logits(
          session, {window.first(window.size() - 1)}, [&](std::size_t position, std::span<const float> logits) {
            if (first) reference_.append(logits);
            for (; !logits.empty(); logits = logits.subspan(vocab_size)) {
              if (!first) reference_.read(reference_row_);
              comparison.add(first ? logits : reference_row_, logits, window.subspan(++position, 1));
            }
            progress(static_cast<double>(comparison.kl_by_token().size()) / static_cast<double>(sizes_.tokens));
          });
    }
    return comparison.result();
  }

  std::vector<double> compare_blocks(Session& session, bool first) {
    const ModelGraph& model = session.model();
    std::vector<ValueId> outputs(model.dimensions.layers);
    for (int layer = 0; layer < model.dimensions.layers; ++layer)
      outputs[layer] = block_value(model, layer, "hook_resid_post");
    const auto blocks =
        compute_values(session, Stack::kOnly, {std::span(longest_).first(sizes_.prefill_tokens)}, outputs);
    if (first) reference_blocks_ = blocks;
    std::vector<double> errors(blocks.size());
    for (std::size_t layer = 0; layer < blocks.size(); ++layer)
      errors[layer] = mean_row_error(blocks[layer], reference_blocks_[layer], model.dimensions.width);
    return errors;
  }

  const SweepRequest& request_;
  const SweepResult& sizes_;
  const Windows& windows_;
  const std::vector<TokenId>& longest_;
  std::vector<float> reference_row_;
  LogitFile reference_;
  std::vector<std::vector<float>> reference_blocks_;
};

}  // namespace

Verdict judge(const Divergence& quality) {
  if (quality.mean_kl >= kBrokenKl || quality.perplexity > kBrokenPerplexityRatio * quality.reference_perplexity)
    return Verdict::kBroken;
  return quality.mean_kl >= kDegradedKl ? Verdict::kDegraded : Verdict::kOk;
}

SweepResult run_sweep(const SweepRequest& request) {
  constexpr int kPrefillTokens = 128;
  constexpr int kDecodeTokens = 16;
  const OpenedModel opened = open_original(request.model, request.options);
  const std::filesystem::path& folder = opened.checkpoint.location().tokenizer();
  const ModelGraph& original = opened.graph;
  const Dimensions& d = original.dimensions;
  const Windows windows = read_windows(folder, d.vocab_size, request.text, request.text_form,
                                       std::min(request.context, d.context_length), request.tokens);

  SweepResult result{request.model, original.architecture, request.text, footprint(original).parameters};
  for (const std::vector<TokenId>& window : windows) {
    result.tokens += window.size() - 1;
    result.context = std::max(result.context, static_cast<int>(window.size()) - 1);
  }
  result.prefill_tokens = std::min(kPrefillTokens, result.context);
  result.decode_tokens = std::min(kDecodeTokens, result.context);

  std::vector<SweepCandidate> candidates =
      list_candidates(request, opened.checkpoint.location(), original, result.context);
  SweepMeter meter(request, result, windows, d.vocab_size);
  for (SweepCandidate& candidate : candidates) {
    const auto progress = [&](double done) {
      request.progress((static_cast<double>(result.rows.size()) + done) / static_cast<double>(candidates.size()),
                       candidate.row.name);
    };
    progress(0);
    try {
      // From the graph, so that weights which are only being tried stay out of the weight cache.
      Session session(reopen_model(candidate.location, candidate.options).graph, folder, candidate.options,
                      Session::Packing::kAtOnce);
      result.threads = session.threads();
      result.device = parse_device(candidate.options.device);
      meter.measure(session, candidate.row, progress);
    } catch (const ModelTooLarge& error) {
      if (result.rows.empty())
        fail("{}. A sweep compares with the exact weights, so those have to fit", error.shortage());
      candidate.row.error = error.shortage();
    } catch (const Error& error) {
      if (result.rows.empty()) throw;
      candidate.row.error = error.what();
    }
    request.on_row(result.rows.emplace_back(std::move(candidate.row)));
  }
  return result;
}

}  // namespace strop
