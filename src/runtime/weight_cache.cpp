#include "runtime/weight_cache.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "base/atomic_file.h"
#include "base/digest.h"
#include "base/error.h"
#include "base/platform.h"
#include "base/progress_bar.h"
#include "base/staged_folder.h"
#include "base/system.h"
#include "formats/checksums.h"
#include "formats/weight_files.h"
#include "runtime/memory_fit.h"
#include "runtime/weight_file.h"
#include "strop/runtime.h"

namespace strop {
namespace {

namespace fs = std::filesystem;

constexpr const char* kRoundingLabel = "Quantising the weights";
constexpr const char* kEntryMark = "rounded-";

Formats formats_to_round(const ModelGraph& model) {
  Formats formats;
  for (std::size_t id = 0; id < model.sources.size(); ++id) {
    // Another program's codes are only moved, which is as quick as reading a copy.
    const WeightFormat format = model.graph.matrices[id].format;
    formats.matrices.push_back(model.sources[id].packed || format == model.roles[id].original ? WeightFormat::kF32
                                                                                              : format);
  }
  return formats;
}

struct Rounding {
  int matrices = 0;
  double weights = 0;
};

Rounding to_round(const ModelGraph& model) {
  const Formats formats = formats_to_round(model);
  Rounding total;
  for (std::size_t id = 0; id < formats.matrices.size(); ++id) {
    if (info(formats.matrices[id]).is_float()) continue;
    ++total.matrices;
    total.weights += static_cast<double>(model.graph.matrices[id].weights());
  }
  return total;
}

// The files' identity tells checkpoints apart, and the header policies. A rounded corner of each matrix adds whatever
// else decides the result, such as the way of rounding, so there is no number to keep in step with the code.
std::string entry_name(const WeightFilePlan& plan) {
  constexpr int kCornerDepth = 256;
  Digest digest;
  digest.add(fmt::format("{}\n{}\n{}", version(), plan.model().files.identity(), plan.header()));
  ThreadPool alone(1);
  for (const MatrixId id : plan.matrices()) {
    const MatrixLayout whole = plan.layout(id);
    const MatrixLayout corner{whole.format, std::min(whole.columns, kPanelWidth), std::min(whole.depth, kCornerDepth)};
    const Buffer packed(corner.bytes());
    pack_matrix(plan.model().sources[id].expert(whole, 0), corner, packed.data(), alone);
    digest.add(std::span(packed.data(), packed.size()));
  }
  return kEntryMark + digest.hex();
}

// Others must neither read weights that may be private nor plant their own.
bool make_private_folder(const fs::path& folder) {
  std::error_code ignored;
  fs::create_directories(folder.parent_path(), ignored);
  ::mkdir(folder.c_str(), S_IRWXU);
  struct stat status {};
  if (::stat(folder.c_str(), &status) != 0 || !S_ISDIR(status.st_mode) || status.st_uid != ::geteuid()) return false;
  return (status.st_mode & (S_IRWXG | S_IRWXO)) == 0 || ::chmod(folder.c_str(), S_IRWXU) == 0;
}

// A process that has the entry mapped keeps its weights. One that is still writing it holds its lock.
bool remove_entry(const fs::path& entry) {
  try {
    const LockedEntry removed(entry, LockedEntry::Kind::kFolder, "");
    return true;
  } catch (const Error&) {
    return false;
  }
}

struct CacheEntry {
  fs::path path;
  fs::file_time_type used;
  std::uint64_t bytes;
};

// Removes on the way what killed processes have left unfinished.
std::vector<CacheEntry> oldest_entries_first(const fs::path& folder) {
  std::vector<CacheEntry> entries;
  std::error_code error;
  for (fs::directory_iterator next(folder, error), end; next != end; next.increment(error)) {
    const std::string name = next->path().filename();
    const bool is_staged = name.starts_with(std::string(".") + kEntryMark);
    if (is_staged ? remove_entry(*next) : !name.starts_with(kEntryMark)) continue;
    std::error_code missing;
    const std::uint64_t bytes = fs::file_size(next->path() / kSingleWeightFile, missing);
    const std::uint64_t known = missing ? 0 : bytes;
    entries.push_back({*next, fs::last_write_time(*next, missing), known});
  }
  std::ranges::sort(entries, {}, &CacheEntry::used);
  return entries;
}

bool make_room(const WeightCache& cache, std::uint64_t bytes) {
  const std::vector<CacheEntry> entries = oldest_entries_first(cache.folder);
  std::uint64_t held = 0;
  for (const CacheEntry& entry : entries) held += entry.bytes;
  std::error_code error;
  const std::uint64_t free = fs::space(cache.folder, error).available;
  if (error) return false;
  const std::uint64_t room = std::min(cache.most_bytes, free + held - std::min(free + held, cache.spare_disk_bytes));
  if (bytes > room) return false;
  for (const CacheEntry& entry : entries) {
    if (held + bytes > room && remove_entry(entry.path)) held -= entry.bytes;
  }
  return held + bytes <= room;
}

void write_entry(const WeightFilePlan& plan, const fs::path& entry, int threads, const Poll& poll) {
  StagedFolder staged(entry, kChecksumFile);
  ProgressBar bar;
  const Progress progress = [&](double done, std::string_view label) {
    poll();
    bar.show(done, label);
  };
  Phase phase(progress, kRoundingLabel, plan.weights());
  const File file = plan.create(staged.path() / kSingleWeightFile, poll);
  MatrixWriter(plan, file, phase).round_rest(*pool_of(threads));
  plan.model().files.require_unchanged();
  // The weights are not flushed: if a crash loses them, their checksum tells.
  write_atomically(staged.path() / kChecksumFile, FolderChecksums::text_for(staged.path(), {kSingleWeightFile}, poll));
  staged.commit();
}

ModelGraph read_entry(const WeightFilePlan& plan, const fs::path& entry, const Poll& poll) {
  const auto files = std::make_shared<MappedFiles>();
  const MappedFile& file = files->add(entry / kSingleWeightFile);
  FolderChecksums(entry).verify_weights(kSingleWeightFile, file, poll);
  std::error_code ignored;
  fs::last_write_time(entry, fs::file_time_type::clock::now(), ignored);
  return plan.model_reading(files, file);
}

}  // namespace

WeightCache WeightCache::from_environment() {
  constexpr double kMostGigabytes = 1e9;
  double gigabytes = 20;
  if (const char* setting = std::getenv(kWeightCacheVariable); setting != nullptr && *setting != '\0') {
    const std::string_view text = setting;
    const auto [end, error] = platform::from_chars(text.data(), text.data() + text.size(), gigabytes);
    if (error != std::errc() || end != text.data() + text.size() || !(gigabytes >= 0))
      fail("{} must be a number of gigabytes, or 0 for no cache; found \"{}\"", kWeightCacheVariable, text);
  }
  const auto folder = user_cache_folder();
  if (!folder) return {};
  return {.folder = *folder / "weights",
          .most_bytes = static_cast<std::uint64_t>(std::min(gigabytes, kMostGigabytes) * 1e9)};
}

ModelGraph WeightCache::serve(const OpenedModel& opened, const LoadOptions& options, const Poll& poll) const {
  const ModelGraph& model = opened.graph;
  if (to_round(model).weights < least_weights) return model;
  const WeightFilePlan plan(model, formats_to_round(model));
  if (plan.bytes() > most_bytes || !make_private_folder(folder)) return model;
  // What the caller's poll throws must get through, whatever its type.
  bool is_polling = false;
  const Poll watched = [&] {
    is_polling = true;
    if (poll) poll();
    is_polling = false;
  };
  const auto succeeds = [&](const std::function<void()>& step) {
    try {
      step();
      return true;
    } catch (const Error&) {
      if (is_polling) throw;
      return false;
    }
  };
  const fs::path entry = folder / entry_name(plan);
  ModelGraph served = model;
  if (succeeds([&] { served = read_entry(plan, entry, watched); })) return served;
  require_memory_for(opened, options);
  remove_entry(entry);
  if (make_room(*this, plan.bytes()) && succeeds([&] { write_entry(plan, entry, options.threads, watched); }))
    succeeds([&] { served = read_entry(plan, entry, watched); });
  return served;
}

Poll with_rounding_bar(const ModelGraph& model, const Poll& poll) {
  const Rounding rounding = to_round(model);
  if (rounding.weights < WeightCache::kQuickWeights) return poll;
  return [&poll, bar = std::make_shared<ProgressBar>(), rounding, done = 0.0]() mutable {
    if (poll) poll();
    bar->show(done++ / rounding.matrices, kRoundingLabel);
  };
}

}  // namespace strop
