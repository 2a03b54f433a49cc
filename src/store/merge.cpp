#include <xxhash.h>

#include <algorithm>
#include <limits>
#include <numeric>
#include <utility>

#include "base/error.h"
#include "base/file_steps.h"
#include "store/layout.h"
#include "store/reader_state.h"

namespace strop::store {
namespace {

constexpr std::int64_t kLastDocument = std::numeric_limits<std::int64_t>::max();

/// An input, with the labels of its next rows.
struct MergeSource {
  const Reader* store;
  std::vector<std::int64_t> rows;
  Labels labels;
  std::size_t at = 0;

  /// False at the end of the store.
  bool load() {
    if (at < rows.size()) return true;
    const std::uint64_t first = rows.empty() ? 0 : rows.back() + 1;
    if (first == store->rows()) return false;
    rows.resize(std::min<std::uint64_t>(store->rows() - first, 4096));
    std::iota(rows.begin(), rows.end(), first);
    labels = store->labels(rows);
    at = 0;
    return true;
  }
  std::int64_t document() const { return labels.documents[at]; }
};

/// Takes some of the next `count` rows.
using MergeStep = std::function<void(MergeSource& source, std::size_t count)>;

/// Passes rows on in their stored type, except those that an interrupted merge has committed.
class RowCopier {
 public:
  RowCopier(Writer& writer, Progress progress, std::uint64_t total)
      : writer_(writer), progress_(std::move(progress)), total_(total), buffers_(writer.layout().taps.size()) {}

  void copy(MergeSource& source, std::size_t count) {
    const Layout& layout = writer_.layout();
    const std::uint64_t committed = writer_.resumed().rows;
    count = std::min<std::uint64_t>(count, done_ < committed ? committed - done_ : layout.shard_rows);
    const auto slice = [&](const auto& all) { return std::span(all).subspan(source.at, count); };
    if (done_ >= committed) {
      Rows rows{count, {}, slice(source.labels.tokens), slice(source.labels.documents), slice(source.labels.positions)};
      for (std::size_t tap = 0; tap < layout.taps.size(); ++tap) {
        const std::size_t bytes = count * row_bytes(layout.dtype, layout.taps[tap].width);
        buffers_[tap].reserve(bytes);
        source.store->read(tap, slice(source.rows), layout.dtype, {buffers_[tap].data(), bytes});
        rows.taps.push_back({buffers_[tap].data(), layout.dtype});
      }
      writer_.append(rows);
    }
    source.at += count;
    done_ += count;
    progress_(static_cast<double>(done_) / static_cast<double>(total_));
  }

 private:
  Writer& writer_;
  Progress progress_;
  std::uint64_t total_;
  std::uint64_t done_ = 0;
  std::vector<Buffer> buffers_;
};

void interleave_parts(const std::vector<Reader>& stores, const MergeStep& take) {
  std::vector<MergeSource> sources;
  sources.reserve(stores.size());
  for (const Reader& store : stores) sources.push_back({&store});
  const MergeSource* previous = nullptr;
  std::int64_t previous_document = 0;
  for (;;) {
    MergeSource* next = nullptr;
    for (MergeSource& source : sources) {
      if (source.load() && (next == nullptr || source.document() < next->document())) next = &source;
    }
    if (next == nullptr) return;
    const std::int64_t document = next->document();
    if (document < previous_document) {
      fail("{}: row {} has document {}, but a part must number its documents from 0 in rising order",
           next->store->folder().string(), next->rows[next->at], document);
    }
    if (previous != nullptr && previous != next && document == previous_document) {
      fail("{}: document {} is also in {}. Parts must number their documents as the whole input does",
           next->store->folder().string(), document, previous->store->folder().string());
    }
    const auto begin = next->labels.documents.begin() + static_cast<std::ptrdiff_t>(next->at);
    take(*next, std::find_if(begin, next->labels.documents.end(), [&](auto d) { return d != document; }) - begin);
    previous = next;
    previous_document = document;
  }
}

void concatenate_stores(const std::vector<Reader>& stores, const MergeStep& take) {
  std::int64_t unused = 0;
  for (const Reader& store : stores) {
    const std::int64_t offset = unused;
    for (MergeSource source{&store}; source.load();) {
      for (std::int64_t& document : source.labels.documents) {
        if (document < 0) continue;
        if (document >= kLastDocument - offset) fail("{}: its document numbers overflow", store.folder().string());
        document += offset;
        unused = std::max(unused, document + 1);
      }
      while (source.at < source.rows.size()) take(source, source.rows.size() - source.at);
    }
  }
}

bool has_token_hash(const Reader& store) { return store.layout().settings.contains(kTokenHashSetting); }

// Also puts parts in order.
void check_merge_inputs(std::vector<Reader>& stores) {
  const auto hashed = std::ranges::find_if(stores, has_token_hash);
  const Reader first = hashed != stores.end() ? *hashed : stores.front();
  const std::optional<Part> kind = first.layout().part;
  std::map<std::string, const Reader*> seen;
  for (const Reader& store : stores) {
    const std::string name = store.folder().string();
    if (!store.finished()) fail("{}: this store is unfinished. Resume its capture, and then merge", name);
    Layout expected = first.layout();
    if (!has_token_hash(store)) expected.settings.erase(kTokenHashSetting);
    expected.shard_rows = store.layout().shard_rows;
    if (kind && store.layout().part) expected.part->index = store.layout().part->index;
    if (const auto difference = layout_difference(store.layout(), expected)) {
      fail("{}: it cannot be merged with {}, because their settings differ: its {}", name, first.folder().string(),
           *difference);
    }
    const std::string identity = kind ? std::to_string(expected.part->index) : store.state().manifest.text();
    if (const auto [earlier, fresh] = seen.emplace(identity, &store); !fresh && (kind || store.rows() > 0)) {
      fail("{}: it repeats {}{}. Name each only once", name, earlier->second->folder().string(),
           kind ? fmt::format(": both are part {}/{}", identity, kind->count) : "");
    }
  }
  if (!kind) return;
  for (int index = 0; index < kind->count; ++index) {
    if (seen.contains(std::to_string(index))) continue;
    fail("{}: part {}/{} of this capture is missing. Name all {} parts", first.folder().string(), index, kind->count,
         kind->count);
  }
  std::sort(stores.begin(), stores.end(),
            [](const Reader& a, const Reader& b) { return a.layout().part->index < b.layout().part->index; });
}

// Named after the inputs, so that only the same merge resumes it.
std::filesystem::path merge_workplace(const std::vector<Reader>& stores, const std::filesystem::path& output) {
  std::uint64_t identity = 0;
  for (const Reader& store : stores) {
    const std::string text = store.state().manifest.text();
    identity = XXH3_64bits_withSeed(text.data(), text.size(), identity);
  }
  return fmt::format("{}.{:016x}.partial", output.string(), identity);
}

}  // namespace

void merge(std::span<const std::filesystem::path> folders, const std::filesystem::path& output,
           const Progress& progress) {
  if (folders.empty()) fail("{}: there are no stores to merge", output.string());
  std::vector<Reader> stores(folders.begin(), folders.end());
  check_merge_inputs(stores);
  std::error_code error;
  std::filesystem::path target = full_path(output);
  if (std::filesystem::exists(target, error)) {
    target = std::filesystem::canonical(target, error);
    if (!std::filesystem::is_directory(target, error) || !std::filesystem::is_empty(target, error)) {
      fail("{}: it exists already. Merge into a new or empty folder", output.string());
    }
  }

  // Verifying counts as the first third of the work.
  const auto report = [&](double done) {
    if (progress) progress(done);
  };
  std::uint64_t total = 0;
  for (std::size_t i = 0; i < stores.size(); ++i) {
    require_intact(stores[i], [&](double done) { report((i + done) / (3.0 * stores.size())); });
    total += stores[i].rows();
  }

  Layout layout = stores.front().layout();
  if (!std::ranges::all_of(stores, has_token_hash)) layout.settings.erase(kTokenHashSetting);
  const auto walk = std::exchange(layout.part, std::nullopt) ? interleave_parts : concatenate_stores;
  // A dry run finds wrong document numbers before anything is written.
  walk(stores, [&](MergeSource& source, std::size_t count) {
    source.at += count;
    report(1.0 / 3);
  });
  const std::filesystem::path workplace = merge_workplace(stores, target);
  Writer writer(workplace, layout, Writer::Mode::kResume);
  require_free_space(workplace, estimate_bytes(layout, total) - writer.committed_bytes());
  RowCopier copier(
      writer, [&](double done) { report((1 + 2 * done) / 3); }, total);
  walk(stores, [&](MergeSource& source, std::size_t count) { copier.copy(source, count); });
  writer.finish();
  std::filesystem::rename(workplace, target, error);
  if (error) {
    fail("{}: cannot move the merged store here: {}. It is whole in {}", target.string(), error.message(),
         workplace.string());
  }
  sync_folder(target.parent_path());
}

}  // namespace strop::store
