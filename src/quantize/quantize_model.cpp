#include "quantize/quantize_model.h"

#include <chrono>
#include <cmath>

#include "base/atomic_file.h"
#include "base/error.h"
#include "base/staged_folder.h"
#include "base/system.h"
#include "formats/checksums.h"
#include "formats/weight_files.h"
#include "quantize/budget.h"
#include "quantize/folder_contents.h"
#include "quantize/packing.h"
#include "weights/policy.h"

namespace strop::shrink {
namespace {

constexpr const char* kConfigFile = "config.json";

class Quantization {
 public:
  /// `checkpoint` is `whole` without its adapter, which goes into the folder as it is.
  Quantization(const Checkpoint& whole, const Checkpoint& checkpoint, const std::filesystem::path& folder,
               const QuantizeOptions& options)
      : whole_(whole),
        checkpoint_(checkpoint),
        options_(options),
        model_(describe_model(checkpoint, Policy("exact", "f32"))),
        calibrates_(options.calibrate && !model_.encoder && model_.logits != kAbsent),
        staged_(folder, kConfigFile),
        pool_(pool_of(options.threads)) {}

  Report run() {
    auto [companion_bytes, checked_files] = copy_companions(whole_, staged_.path());
    checked_files.insert(checked_files.end(), {kConfigFile, kSingleWeightFile});
    other_bytes_ = companion_bytes + FolderChecksums::text_size(checked_files);
    // Whatever can be refused is refused before the long work starts.
    if (options_.weights) follow_policy(*options_.weights);
    const std::size_t budget = options_.weights ? 0 : packed_budget();
    gather_text();
    if (!options_.weights) {
      sensitivities_ = reader_ ? measure_sensitivity(model_, *reader_, text_, scratch_path(), *pool_, options_.progress)
                               : assume_sensitivity(model_, *pool_);
      formats_ = spend_budget(model_, sensitivities_, budget);
    }
    const std::size_t weight_bytes = write_weights();
    const std::string config = config_text(count_tokens(text_));
    write_atomically(staged_.path() / kConfigFile, config);
    other_bytes_ += config.size();
    const Phase checking(options_.progress, "Checking", 1);
    write_atomically(staged_.path() / kChecksumFile,
                     FolderChecksums::text_for(staged_.path(), checked_files, checking.poll()));
    // Only a folder that loads is published.
    describe_model(Checkpoint(locate_model(staged_.path(), {}), checking.poll()), LoadOptions{});
    model_.files.require_unchanged();
    staged_.commit();
    return summary(weight_bytes);
  }

 private:
  const char* calibration() const { return !calibrates_ ? "none" : options_.text ? "file" : "generated"; }
  std::filesystem::path scratch_path() const { return staged_.path() / "scratch"; }
  std::string config_text(std::size_t tokens) const {
    return quantized_config(checkpoint_.config(), kv_, calibration(), tokens);
  }

  void follow_policy(const std::string& weights) {
    const Policy policy(weights, "");
    const ModelGraph chosen = describe_model(checkpoint_, policy);
    for (const MatrixLayout& layout : chosen.graph.matrices) formats_.matrices.push_back(layout.format);
    if (chosen.ple_table) formats_.table = chosen.ple_table->format;
    kv_ = policy.kv().name();
    if (packed_size(model_, formats_).bytes == 0)
      fail("the weights \"{}\" quantise nothing. Name a format such as q4", weights);
  }

  std::size_t packed_budget() const {
    const PackedSize least = packed_size(model_, uniform_formats(model_, WeightFormat::kQ2));
    const Formats widest = uniform_formats(model_, WeightFormat::kQ8);
    const PackedSize most = packed_size(model_, widest);
    if (options_.bits) {
      if (*options_.bits >= least.bits()) {
        return std::max(least.bytes,
                        static_cast<std::size_t>(std::min(*options_.bits, most.bits() + 1) * least.weights / 8));
      }
      fail("{} bits are too few: this model takes {:.2f} a weight even in q2. Allow at least that", *options_.bits,
           std::ceil(least.bits() * 100) / 100);
    }
    // The header is longest with q8's offsets, and is then padded.
    const std::size_t header_slack = 5 * (widest.matrices.size() + 1) + kCacheLine;
    const std::size_t rest = other_bytes_ + config_text(std::numeric_limits<int>::max()).size() +
                             WeightFilePlan(model_, widest, checkpoint_).bytes() - most.bytes + header_slack;
    const std::uint64_t size = options_.size.value_or(0);
    if (size >= rest + least.bytes) return size - rest;
    fail("{} bytes are too few: this model's folder needs {} even in q2. Allow at least that", size,
         rest + least.bytes);
  }

  void warn(const std::string& message) const {
    if (options_.warn) options_.warn(message);
  }

  void gather_text() {
    constexpr std::size_t kFewTokens = 1024;
    const int wanted = options_.calibration_tokens;
    if (!calibrates_) {
      if (options_.calibrate)
        warn(std::string(model_.encoder ? "encoder-decoder" : "embedding") +
             " models cannot be calibrated yet, so each weight is rounded to its nearest level");
      if (!options_.weights)
        warn("without calibration no sensitivity is measured, so formats follow each matrix's class and size");
    } else if (options_.text) {
      text_ = windows_of_file(checkpoint_, model_.dimensions, *options_.text, options_.text_form, wanted,
                              options_.progress);
      if (count_tokens(text_) < std::min<std::size_t>(kFewTokens, wanted)) {
        warn(fmt::format("{} has only {} tokens; calibration works best with several thousand", *options_.text,
                         count_tokens(text_)));
      }
      make_reader();
    } else {
      text_ =
          generate_windows(checkpoint_, with_small_cache(make_reader()), wanted, options_.threads, options_.progress);
    }
  }

  // The head's errors reach the logits undamped, and would spoil the text.
  const ModelGraph& make_reader() {
    Formats formats = uniform_formats(model_, kReaderFormat);
    for (std::size_t id = 0; id < model_.roles.size(); ++id) {
      if (model_.roles[id].kind == TensorClass::kHead) formats.matrices[id] = WeightFormat::kQ8;
    }
    return reader_.emplace(
        packed_copy(model_, formats, nullptr, scratch_path(), *pool_, options_.progress, "Making a working copy"));
  }

  ModelGraph with_small_cache(ModelGraph model) const {
    model.graph.caches = describe_model(checkpoint_, Policy("exact", "q8")).graph.caches;
    return model;
  }

  std::size_t write_weights() {
    Phase phase(options_.progress, "Quantising", packed_size(model_, formats_).weights);
    const WeightFilePlan plan(model_, formats_, checkpoint_);
    const File file = plan.create(staged_.path() / kSingleWeightFile, phase.poll());
    MatrixWriter writer(plan, file, phase);
    if (reader_) write_calibrated({.reader = *reader_, .text = text_}, writer, *pool_, phase.poll());
    reader_.reset();
    writer.round_rest(*pool_);
    if (model_.ple_table && !info(formats_.table).is_float())
      pack_table(packed_table(*model_.ple_table), file, plan.table_offset(), *pool_, phase);
    file.sync();
    phase.advance(0);
    return plan.bytes();
  }

  MatrixLayout layout_of(MatrixId id) const { return model_.graph.matrices[id].in_format(formats_.matrices[id]); }

  RowTable packed_table(RowTable table) const {
    table.format = formats_.table;
    return table;
  }

  Report summary(std::size_t weight_bytes) const {
    Report matrices = Report::list();
    std::map<WeightFormat, std::pair<int, std::size_t>> totals;
    const auto add = [&](const MatrixRole& role, WeightFormat format, std::size_t bytes, std::optional<double> kl) {
      matrices.push(Report::record()
                        .add("name", role.name)
                        .add("format", info(format).name)
                        .add("bytes", bytes)
                        .add("kl_at_q4", kl));
      totals[format] = {totals[format].first + 1, totals[format].second + bytes};
    };
    for (MatrixId id = 0; id < std::ssize(formats_.matrices); ++id) {
      const bool measured = calibrates_ && !sensitivities_.empty() && !info(formats_.matrices[id]).is_float();
      add(model_.roles[id], formats_.matrices[id], layout_of(id).bytes(),
          measured ? std::optional(sensitivities_[id].cost(WeightFormat::kQ4)) : std::nullopt);
    }
    if (const auto& table = model_.ple_table)
      add(table->role, formats_.table, packed_table(*table).bytes(), std::nullopt);
    Report formats = Report::list();
    for (const auto& [format, total] : totals) {
      formats.push(Report::record()
                       .add("format", "Format", info(format).name)
                       .add("matrices", "Matrices", total.first)
                       .add("bytes", "Size", {total.second, Unit::kBytes}));
    }
    const Report sizes = Report::record()
                             .add("bits_per_weight", "Bits a quantised weight", packed_size(model_, formats_).bits())
                             .add("weight_file_bytes", "Weight file", {weight_bytes, Unit::kBytes})
                             .add("folder_bytes", "Whole folder", {weight_bytes + other_bytes_, Unit::kBytes});
    return Report::record()
        .add("folder", "Folder", staged_.target().string())
        .add("calibration", "Calibration text", calibration())
        .add("calibration_tokens", "Calibration tokens", count_tokens(text_))
        .add("seconds", "Time",
             {std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count(), Unit::kSeconds})
        .add("peak_bytes", "Peak memory", {peak_resident_bytes(), Unit::kBytes})
        .add("sizes", "Sizes", sizes)
        .add("formats", "Formats", formats)
        .add("matrices", matrices);
  }

  const Checkpoint& whole_;
  const Checkpoint& checkpoint_;
  const QuantizeOptions& options_;
  const std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  const ModelGraph model_;
  const bool calibrates_;
  StagedFolder staged_;
  std::shared_ptr<ThreadPool> pool_;
  std::optional<ModelGraph> reader_;  ///< a packed copy, which reads the text several times as fast
  std::size_t other_bytes_ = 0;
  std::string kv_ = "f16";
  Windows text_;
  std::vector<Sensitivity> sensitivities_;
  Formats formats_;
};

}  // namespace

Report quantize_model(const std::string& path_or_name, const std::filesystem::path& folder,
                      const QuantizeOptions& options) {
  const Phase finding(options.progress, "", 1);
  const Checkpoint whole(locate_model(path_or_name, {options.revision, options.adapter}, finding.poll()));
  if (whole.is_quantized()) fail("{}: it is quantised already. Start from the original model", whole.folder().string());
  if (whole.adapter() == nullptr) return Quantization(whole, whole.with_float_values(), folder, options).run();
  describe_model(whole, LoadOptions{});  // An adapter that does not fit is refused before the long work.
  return Quantization(whole, Checkpoint(whole.folder()).with_float_values(), folder, options).run();
}

}  // namespace strop::shrink
