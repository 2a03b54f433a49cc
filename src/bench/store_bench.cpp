#include "bench/store_bench.h"

#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <random>

#include "base/atomic_file.h"
#include "base/error.h"
#include "base/platform.h"
#include "base/scratch_folder.h"
#include "base/system.h"
#include "measure/machine.h"
#include "store/file.h"
#include "strop/store.h"

namespace strop {
namespace {

// Applies to a file, or to the files in a folder.
void drop_from_page_cache(const std::filesystem::path& path) {
  if (std::filesystem::is_directory(path)) {
    for (const auto& entry : std::filesystem::directory_iterator(path)) drop_from_page_cache(entry.path());
    return;
  }
  platform::evict_pages(File(path).descriptor());
}

class StoreTrial {
 public:
  StoreTrial(const StoreWorkload& workload, Poll poll)
      : workload_(workload),
        poll_(std::move(poll)),
        layout_{.taps = {{"x", static_cast<std::size_t>(workload.width)}}, .dtype = store::parse_dtype(workload.dtype)},
        row_bytes_(store::row_bytes(layout_.dtype, workload.width)),
        scratch_(store::full_path(workload.folder), "--dir") {
    store::require_free_space(scratch_.path(), 3 * store::estimate_bytes(layout_, workload.rows));
    // An odd number of rows, so that a row from the wrong shard does not pass for the right one.
    period_ = ((16U << 20) / workload.width) | 1U;
    source_.resize(period_ * workload.width);
    std::mt19937 random(0);
    std::normal_distribution<float> normal;
    for (float& value : source_) value = normal(random);
  }

  std::filesystem::path path(const char* name) const { return scratch_.path() / name; }
  double bytes(std::uint64_t rows) const { return static_cast<double>(rows * row_bytes_); }
  store::Dtype dtype() const { return layout_.dtype; }

  void write(const char* name) const {
    store::Writer writer(path(name), layout_);
    for (std::size_t done = 0, rows = workload_.rows; done < rows; done += period_) {
      poll_();
      writer.append({.count = std::min(period_, rows - done), .taps = {{source_.data()}}});
    }
    writer.finish();
  }

  void write_plain(const char* name) const {
    const std::span<const std::byte> block = std::as_bytes(std::span(source_));
    OutputFile file(path(name));
    for (std::size_t done = 0, total = workload_.rows * row_bytes_; done < total; done += block.size()) {
      poll_();
      file.append(block.first(std::min(block.size(), total - done)));
    }
    file.commit();
  }

  void read_plain(const char* name) const {
    const File file(path(name));
    const Buffer piece(8U << 20);
    for (std::uint64_t done = 0, total = file.size(); done < total; done += piece.size()) {
      poll_();
      file.read(done, {piece.data(), std::min<std::size_t>(piece.size(), total - done)});
    }
  }

  /// A scan reads every row, and a shuffled pass the workload's batches. Each is a fresh reader's first.
  void read(store::Dtype dtype, bool shuffled) {
    store::Batches batches(store::Reader(path("store")), {0}, dtype, options(shuffled));
    for (int i = 0; (!shuffled || i < workload_.batches) && batches.next(); ++i) poll_();
  }

  void check(const store::Reader& reader, bool shuffled) {
    constexpr float kTolerance = 1.0F / 128;  // covers the coarsest type
    const std::size_t width = workload_.width;
    std::vector<bool> seen(workload_.rows);
    store::Batches batches(reader, {0}, store::Dtype::kF32, options(shuffled));
    while (const auto batch = batches.next()) {
      poll_();
      const auto* found = reinterpret_cast<const float*>(batch->values[0].get());
      for (const std::int64_t row : batch->rows) {
        const float* expected = source_.data() + row % period_ * width;
        const bool equal = std::equal(expected, expected + width, found, [](float a, float b) {
          return std::fabs(a - b) <= kTolerance * (2 + std::fabs(a));
        });
        if (!equal || seen[row]) fail("row {} of the store came back wrong, or twice", row);
        seen[row] = true;
        found += width;
      }
    }
    if (std::find(seen.begin(), seen.end(), false) != seen.end()) fail("a pass over the store left out a row");
  }

 private:
  store::BatchOptions options(bool shuffled) {
    return {.batch_size = static_cast<std::size_t>(workload_.batch_size),
            .seed = shuffled ? std::optional(++seed_) : std::nullopt};
  }

  StoreWorkload workload_;
  Poll poll_;
  store::Layout layout_;
  std::size_t row_bytes_;
  ScratchFolder scratch_;
  std::size_t period_ = 0;
  std::vector<float> source_;
  std::uint64_t seed_ = 0;
};

}  // namespace

BenchResult bench_store(const StoreWorkload& workload, const TimingPlan& plan, const Poll& poll) {
  StoreTrial trial(workload, poll);
  trial.write("store");
  trial.write_plain("plain");
  const store::Reader reader(trial.path("store"));
  trial.check(reader, false);
  trial.check(reader, true);

  struct Measure {
    double bytes;
    std::size_t baseline;
  };
  std::vector<Contender> contenders;
  std::vector<Measure> measures;
  const auto add = [&](Contender contender, double bytes, std::size_t baseline) {
    contenders.push_back(std::move(contender));
    measures.push_back({bytes, baseline});
  };
  const double all = trial.bytes(workload.rows);
  const double sampled =
      trial.bytes(std::min<std::int64_t>(workload.rows, std::int64_t{workload.batches} * workload.batch_size));
  const auto clear = [&] { std::filesystem::remove_all(trial.path("written")); };
  add({"plain write", [&] { trial.write_plain("written"); }, clear}, all, 0);
  add({"write", [&] { trial.write("written"); }, clear}, all, 0);
  for (const bool cold : {false, true}) {
    const std::string state = cold ? "cold" : "warm";
    const auto plain = [&] { trial.read_plain("plain"); };
    const auto prepare_plain = [&, cold, plain] { cold ? drop_from_page_cache(trial.path("plain")) : plain(); };
    const auto prepare = [&, cold] { cold ? drop_from_page_cache(reader.folder()) : trial.read(trial.dtype(), false); };
    const std::size_t baseline = contenders.size();
    add({"plain read, " + state, plain, prepare_plain}, all, baseline);
    add({"scan, " + state, [&] { trial.read(trial.dtype(), false); }, prepare}, all, baseline);
    add({"random batches, " + state, [&] { trial.read(trial.dtype(), true); }, prepare}, sampled, baseline);
    if (cold) continue;
    add({"random batches as f32, warm", [&] { trial.read(store::Dtype::kF32, true); }, prepare}, sampled, baseline);
  }

  const Timings timings = time_contenders(contenders, plan);
  Report results = Report::list();
  for (std::size_t i = 0; i < contenders.size(); ++i) {
    const auto& [bytes, baseline] = measures[i];
    results.push(
        Report::record()
            .add("name", "work", contenders[i].name)
            .add("bytes_per_second", "stored bytes [min, max]", {timings.rate(i, bytes), Unit::kBytesPerSecond})
            .add("share_of_plain", "of plain [min, max]",
                 {timings.speedup(i, baseline, bytes / measures[baseline].bytes), Unit::kShare}));
  }
  return {Report::record()
              .add("machine", "Machine", describe_machine(default_threads()))
              .add("workload", "Workload",
                   Report::record()
                       .add("rows", "rows", workload.rows)
                       .add("width", "width", workload.width)
                       .add("dtype", "type", workload.dtype)
                       .add("batches", "random batches", workload.batches)
                       .add("batch_size", "batch size", workload.batch_size)
                       .add("peak_resident_bytes", "peak memory", {peak_resident_bytes(), Unit::kBytes}))
              .add("results", "Results", results)
              .add("timings", timings.raw()),
          timings.failure()};
}

}  // namespace strop
