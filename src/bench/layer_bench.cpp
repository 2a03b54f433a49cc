#include "bench/layer_bench.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <set>

#include "base/error.h"
#include "measure/machine.h"
#include "models/cache_layout.h"
#include "program/cache_size.h"
#include "quantize/model_probe.h"
#include "quantize/pass_contenders.h"
#include "quantize/text_windows.h"
#include "runtime/forward.h"

namespace strop {
namespace {

// A block's place in a graph.
struct LayerCut {
  int layer;
  ValueId input;
  ValueId output;
  CacheId cache = kAbsent;
  /// All that it takes from earlier ops, `input` first: also RoPE's angles, say, or keys and values that it shares.
  std::vector<ValueId> inputs;
};

LayerCut cut_layer(const ModelGraph& model, int layer) {
  LayerCut cut{layer, block_value(model, layer, "hook_resid_pre"), block_value(model, layer, "hook_resid_post")};
  std::set<ValueId> known{cut.input};
  std::set<ValueId> earlier;
  const auto take_inputs = [&](const Op& op) {
    for (const ValueId value : inputs_of(op)) {
      if (!known.contains(value)) earlier.insert(value);
    }
  };
  for (const Node& node : model.graph.nodes) {
    if (node.layer != layer) continue;
    take_inputs(node.op);
    for (const ValueId value : outputs_of(node.op)) known.insert(value);
    if (const auto* attention = std::get_if<Attention>(&node.op)) cut.cache = attention->cache;
  }
  for (const Node& node : model.graph.nodes) {
    const auto* write = std::get_if<CacheWrite>(&node.op);
    if (write != nullptr && write->cache == cut.cache) take_inputs(node.op);
  }
  cut.inputs = {cut.input};
  cut.inputs.insert(cut.inputs.end(), earlier.begin(), earlier.end());
  return cut;
}

bool is_sliding(const ModelGraph& model, const LayerCut& cut) { return model.graph.caches[cut.cache].window != 0; }

std::vector<LayerCut> choose_layers(const ModelGraph& model, std::optional<int> wanted) {
  const int layers = model.dimensions.layers;
  if (wanted && *wanted >= layers) fail("there is no layer {}; this model's are 0 to {}", *wanted, layers - 1);
  if (wanted) return {cut_layer(model, *wanted)};
  std::vector cuts{cut_layer(model, 0)};
  for (int layer = 1; layer < layers && cuts.size() < 2; ++layer) {
    if (LayerCut cut = cut_layer(model, layer); is_sliding(model, cut) != is_sliding(model, cuts[0]))
      cuts.push_back(cut);
  }
  return cuts;
}

// A graph that holds only the matrices of some layers. Layer -1 has those outside the blocks.
ModelGraph with_layers(ModelGraph model, int first_layer, int last_layer) {
  for (std::size_t id = 0; id < model.roles.size(); ++id) {
    const int layer = model.roles[id].layer;
    if (layer < first_layer || layer > last_layer) model.graph.matrices[id].columns = 0;
  }
  return model;
}

class TimedLayer {
 public:
  TimedLayer(const OpenedModel& opened, const LayerCut& cut, const std::vector<std::vector<float>>& inputs,
             std::span<const TokenId> tokens, const LoadOptions& options)
      : session_(with_layers(opened.graph, cut.layer, cut.layer), opened.checkpoint.folder(), options,
                 Session::Packing::kAtOnce),
        cut_(cut),
        tokens_(tokens),
        output_(inputs[0].size()) {
    for (const std::vector<float>& rows : inputs) {
      first_rows_.push_back(rows.data());
      last_rows_.push_back(rows.data() + rows.size() - rows.size() / tokens.size());
    }
    prefill();
  }

  void prefill() { run(0, first_rows_); }
  /// Repeats the last token.
  void step() { run(tokens_.size() - 1, last_rows_); }
  const std::vector<float>& output() const { return output_; }
  int threads() const { return session_.threads(); }

 private:
  void run(std::size_t position, const std::vector<const float*>& inputs) {
    float* output = &output_[output_.size() / tokens_.size() * position];
    sequence_.truncate(static_cast<int>(position));
    const Feed feed{&sequence_, tokens_.subspan(position), static_cast<int>(tokens_.size() - position)};
    session_.run({.feeds = {&feed, 1},
                  .outputs = {&cut_.output, 1},
                  .results = {&output, 1},
                  .fill = Fill::kNone,
                  .inputs = cut_.inputs,
                  .supplied = inputs});
  }

  Session session_;
  Sequence sequence_;
  const LayerCut& cut_;
  std::span<const TokenId> tokens_;
  std::vector<float> output_;
  std::vector<const float*> first_rows_;
  std::vector<const float*> last_rows_;
};

// |held - original| / |original|, in the Frobenius norm.
double reconstruction_error(const ModelGraph& original, const ModelGraph& model, std::size_t id, ThreadPool& pool) {
  const auto pack = [&](const ModelGraph& from) {
    Buffer packed(from.graph.matrices[id].bytes());
    pack_matrix(from.sources[id], from.graph.matrices[id], packed.data(), pool);
    return packed;
  };
  const Buffer exact = pack(original);
  const Buffer held = pack(model);
  const MatrixLayout& layout = original.graph.matrices[id];
  std::vector<float> expected(layout.depth);
  std::vector<float> actual(layout.depth);
  double error = 0;
  double energy = 0;
  for (int column = 0; column < layout.columns; ++column) {
    read_column(layout, exact.data(), column, expected.data());
    read_column(model.graph.matrices[id], held.data(), column, actual.data());
    for (int k = 0; k < layout.depth; ++k) {
      error += std::pow(static_cast<double>(actual[k]) - expected[k], 2);
      energy += std::pow(expected[k], 2);
    }
  }
  return energy > 0 ? std::sqrt(error / energy) : 0;
}

Report describe_tensors(const ModelGraph& original, const ModelGraph& model, int layer, int threads) {
  ThreadPool pool(threads);
  Report rows = Report::list();
  for (std::size_t id = 0; id < model.roles.size(); ++id) {
    if (model.roles[id].layer != layer) continue;
    const MatrixLayout& layout = model.graph.matrices[id];
    const double weights = static_cast<double>(layout.columns) * layout.depth;
    rows.push(Report::record()
                  .add("name", "tensor", model.roles[id].name)
                  .add("class", "class", to_string(model.roles[id].kind))
                  .add("columns", "outputs", layout.columns)
                  .add("depth", "inputs", layout.depth)
                  .add("format", "format", info(layout.format).name)
                  .add("exact_bytes", "exact", {original.graph.matrices[id].bytes(), Unit::kBytes})
                  .add("packed_bytes", "packed", {layout.bytes(), Unit::kBytes})
                  .add("bits_per_weight", "bits", 8 * static_cast<double>(layout.bytes()) / weights)
                  .add("error", "error", {reconstruction_error(original, model, id, pool), Unit::kShare}));
  }
  return rows;
}

// Contenders come in pairs, the exact one first.
Report describe_layer_times(const Timings& timings, std::size_t tokens) {
  const auto row = [&](const char* phase, std::size_t exact, std::size_t count) {
    return Report::record()
        .add("phase", "phase", phase)
        .add("tokens", "tokens", count)
        .add("exact_seconds", "exact", {timings.seconds(exact), Unit::kSeconds})
        .add("seconds", "quantised", {timings.seconds(exact + 1), Unit::kSeconds})
        .add("speedup", "speed-up", timings.speedup(exact + 1, exact));
  };
  return Report::list().push(row("prefill", 0, tokens)).push(row("decode", 2, 1));
}

std::vector<TokenId> layer_tokens(const Checkpoint& checkpoint, const Dimensions& d, const LayerWorkload& workload) {
  const int count = std::min({workload.tokens, d.context_length, Backend::kMaxRows});
  if (!workload.text) return random_sequence(d, count);
  std::vector<TokenId> window =
      read_windows(checkpoint.location().tokenizer(), d.vocab_size, *workload.text, workload.text_form, count, count)
          .front();
  window.pop_back();
  return window;
}

}  // namespace

BenchResult bench_layers(const std::string& path_or_name, const LoadOptions& options, const LayerWorkload& workload,
                         const TimingPlan& plan) {
  const OpenedModel unquantized = open_original(path_or_name, options);
  const OpenedModel other = reopen_model(
      workload.quantized ? locate_model(*workload.quantized, {}) : unquantized.checkpoint.location(), options);
  const ModelGraph& original = unquantized.graph;
  const ModelGraph& model = other.graph;
  require_same_shape(original, model, other.checkpoint);
  const std::vector<TokenId> tokens = layer_tokens(unquantized.checkpoint, original.dimensions, workload);

  Report report = Report::record()
                      .add("model", "model", path_or_name)
                      .add("weights", "weights", workload.quantized.value_or(options.weights))
                      .add("kv", "KV cache", kv_name(model.graph))
                      .add("input", "input", workload.text.value_or("random token ids"))
                      .add("tokens", "tokens", tokens.size());
  std::optional<std::string> failure;
  int threads = 0;
  for (const LayerCut& cut : choose_layers(original, workload.layer)) {
    const auto inputs = [&] {
      Session before(with_layers(original, -1, cut.layer - 1), unquantized.checkpoint.folder(), options,
                     Session::Packing::kNever);
      return compute_values(before, Stack::kOnly, {tokens}, cut.inputs);
    }();
    TimedLayer exact(unquantized, cut, inputs, tokens, options);
    TimedLayer held(other, cut, inputs, tokens, options);
    const auto error = [&](std::span<const float> base) {
      const double value = mean_row_error(held.output(), exact.output(), original.dimensions.width, base);
      if (!std::isfinite(value)) failure = fmt::format("the output of layer {} holds NaN or infinity", cut.layer);
      return Report(value, Unit::kShare);
    };
    const std::array<Contender, 4> contenders{{{"exact prefill", [&] { exact.prefill(); }},
                                               {"prefill", [&] { held.prefill(); }},
                                               {"exact decode", [&] { exact.step(); }},
                                               {"decode", [&] { held.step(); }}}};
    const Timings timings = time_contenders(contenders, plan);
    threads = held.threads();
    const bool sliding = is_sliding(model, cut);
    report.add(sliding ? "sliding" : "global", sliding ? "Sliding layer" : "Global layer",
               Report::record()
                   .add("layer", "layer", cut.layer)
                   .add("output_error", "output error", error({}))
                   .add("update_error", "of the layer's update", error(inputs[0]))
                   .add("kv_bytes_per_token", "KV per token",
                        {bytes_per_position(model.graph.caches[cut.cache]), Unit::kBytes})
                   .add("tensors", "Tensors", describe_tensors(original, model, cut.layer, threads))
                   .add("times", "Time, median [min, max]", describe_layer_times(timings, tokens.size()))
                   .add("timings", timings.raw()));
    if (!failure) failure = timings.failure();
  }
  return {report.add("machine", "Machine", describe_machine(threads, parse_device(options.device))), failure};
}

}  // namespace strop
