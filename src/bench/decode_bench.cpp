#include "bench/decode_bench.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/system.h"
#include "bench/profile_report.h"
#include "cpu/active_tuning.h"
#include "formats/model_location.h"
#include "measure/machine.h"
#include "models/cache_layout.h"
#include "models/footprint.h"
#include "quantize/pass_contenders.h"

namespace strop {
namespace {

enum Slot : std::size_t { kPrefill, kDecode, kPeak, kBandwidth };

Report profile_of(Session& session, const Contender& contender) {
  Profile profile;
  contender.prepare();
  session.set_profile(&profile);
  contender.call();
  session.set_profile(nullptr);
  return describe_profile(profile);
}

struct Phase {
  Slot slot;
  int tokens;
  int depth;
  double work;  ///< in the ceiling's unit
  Slot ceiling_slot;
  Unit unit;
};

Report describe_phase(const Phase& phase, const Ceiling& ceiling, const Timings& timings) {
  return Report::record()
      .add("tokens", "tokens", phase.tokens)
      .add("depth", "already cached", phase.depth)
      .add("tokens_per_second", "tokens per second", timings.rate(phase.slot, phase.tokens))
      .add("work", phase.work)
      .add("work_per_second", "achieved", {timings.rate(phase.slot, phase.work), phase.unit})
      .add("ceiling", ceiling.contender.name)
      .add("ceiling_per_second", ceiling.contender.name, {timings.rate(phase.ceiling_slot, ceiling.work), phase.unit})
      .add("share_of_ceiling", "share of ceiling",
           {timings.speedup(phase.slot, phase.ceiling_slot, phase.work / ceiling.work), Unit::kShare});
}

bool multiplies_integers(const ModelGraph& model) {
  return std::ranges::any_of(model.graph.matrices,
                             [](const MatrixLayout& matrix) { return !info(matrix.format).is_float(); });
}

}  // namespace

BenchResult bench_decode(const std::string& path_or_name, const LoadOptions& options, const DecodeWorkload& workload,
                         const TimingPlan& plan) {
  const int depth = workload.depth.value_or(workload.prompt);
  if (workload.prompt < 1 || workload.tokens < 1 || depth < 0) {
    fail("the benchmark needs at least one token in each phase, and a depth of 0 or more");
  }
  const ModelLocation location = locate_model(path_or_name, {options.revision, options.adapter});
  const double start = now_seconds();
  Session session(reopen_model(location, options), options);
  const double load_seconds = now_seconds() - start;
  const ModelGraph& model = session.model();
  const std::vector<TokenId> ids =
      random_sequence(model.dimensions, std::max<std::int64_t>(workload.prompt, std::int64_t{depth} + workload.tokens));
  const Contender prefill = prefilling(session, std::span(ids).first(workload.prompt));
  const Contender decode = decoding(session, std::span(ids).first(depth + workload.tokens), depth);

  // This pass is the warm-up. It also touches all that the model needs, before the bandwidth probe's buffer exists.
  for (const Contender* contender : {&prefill, &decode}) {
    contender->prepare();
    contender->call();
  }
  const Report memory = Report::record()
                            .add("peak_bytes", "peak resident", {peak_resident_bytes(), Unit::kBytes})
                            .add("packed_bytes", "packed weights", {footprint(model).packed_bytes, Unit::kBytes})
                            .add("kv_bytes", "KV cache", {kv_bytes(model, static_cast<int>(ids.size())), Unit::kBytes});

  const Device device = parse_device(options.device);
  Ceilings ceilings(session.threads(), device);
  const bool integers = ceilings.has_int8_peak() && multiplies_integers(model);
  const Ceiling peak = integers ? ceilings.int8_peak() : ceilings.fp32_peak();
  const Ceiling bandwidth = ceilings.read_bandwidth();
  const Timings timings = time_contenders(std::array{prefill, decode, peak.contender, bandwidth.contender}, plan);

  const double operations = pass_cost(model, 0, workload.prompt).operations;
  double bytes = 0;
  for (int step = 0; step < workload.tokens; ++step) bytes += pass_cost(model, depth + step, 1).bytes;
  const Unit arithmetic = integers ? Unit::kOpsPerSecond : Unit::kFlopsPerSecond;
  const Phase prefill_phase{kPrefill, workload.prompt, 0, operations, kPeak, arithmetic};
  const Phase decode_phase{kDecode, workload.tokens, depth, bytes, kBandwidth, Unit::kBytesPerSecond};

  const std::optional<std::string> tuning =
      device_row(device).tuning.tunes_models ? cpu::tuning_in_use(options.tuning, session.threads()) : std::nullopt;
  const std::optional<std::string> failure = timings.failure();
  Report report = Report::record()
                      .add("model", "model", path_or_name)
                      .add("architecture", "architecture", model.architecture)
                      .add("weights", "weights", model.weights_name)
                      .add("kv", "KV cache", kv_name(model.graph))
                      .add("tuning", tuning ? "tuning" : "", tuning)
                      .add("load_seconds", "load", {load_seconds, Unit::kSeconds})
                      .add("rounds", "rounds", plan.rounds)
                      .add("status", "status", failure ? "INCOMPLETE" : "complete")
                      .add("machine", "Machine", describe_machine(session.threads(), device))
                      .add("prefill", "Prefill, median [min, max]", describe_phase(prefill_phase, peak, timings))
                      .add("decode", "Decode, median [min, max]", describe_phase(decode_phase, bandwidth, timings))
                      .add("memory", "Memory", memory);
  if (workload.profile && !failure) {
    report.add("prefill_profile", "Prefill by op", profile_of(session, prefill));
    report.add("decode_profile", "Decode by op", profile_of(session, decode));
  }
  return {report.add("timings", timings.raw()), failure};
}

}  // namespace strop
