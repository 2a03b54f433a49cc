#include "strop/capture.h"

#include <algorithm>
#include <chrono>

#include "base/digest.h"
#include "base/error.h"
#include "capture/provenance.h"
#include "capture/row_pipeline.h"
#include "capture/stored_tokens.h"
#include "capture/window_cutter.h"
#include "capture/window_spool.h"
#include "cpu/kernels.h"
#include "models/tap_names.h"
#include "store/layout.h"
#include "store/manifest.h"
#include "text/document_reader.h"

namespace strop {
namespace {

using CaptureProgress = std::function<void(const CaptureStatus&)>;

// One more than its bytes, so that empty documents have distinct offsets.
std::uint64_t weight_of(const Document& document) {
  return document.text.size() + sizeof(TokenId) * document.ids.size() + 1;
}

void check_options(const CaptureOptions& options) {
  if (options.output.empty()) fail("no output folder is named");
  if (options.shard_rows < 0) fail("a shard cannot have {} rows; give 1 or more", options.shard_rows);
  if (options.parts < 1 || options.part < 0 || options.part >= options.parts) {
    fail("there is no shard {}/{}. N shards are numbered from 0/N to N-1/N", options.part, options.parts);
  }
  std::error_code ignored;
  const bool stream = options.input == "-" || std::filesystem::is_other(options.input, ignored);
  if (options.parts > 1 && stream)
    fail("a shard reads its input twice, which a pipe does not allow. Save it as a file");
}

class CaptureJob {
 public:
  CaptureJob(const std::string& path_or_name, const CaptureOptions& options, const LoadOptions& load,
             const CaptureProgress& progress, const Poll& poll)
      : name_(path_or_name),
        options_(options),
        load_(load),
        progress_(progress),
        poll_(poll),
        layout_{.dtype = store::parse_dtype(options.dtype), .shard_rows = static_cast<std::size_t>(options.shard_rows)},
        opened_(open_model(path_or_name, load, poll)) {
    if (options.parts > 1) layout_.part = {options.part, options.parts};
  }

  CaptureStatus run() {
    plan();
    if (options_.dry_run) return status_;
    // A run that cannot fit leaves no folder behind.
    if (is_fresh()) store::require_free_space(options_.output, status_.bytes);
    // The writer reads the pipeline's memory on its own thread, so it has to be destroyed first.
    std::optional<RowPipeline> pipeline;
    store::Writer writer = open_store();
    status_.done_rows = status_.resumed_rows = writer.resumed().rows;
    if (!writer.finished()) {
      store::require_free_space(options_.output, status_.bytes - std::min(status_.bytes, writer.committed_bytes()));
    }
    report();
    if (!writer.finished()) compute(pipeline, writer);
    return status_;
  }

 private:
  void report() const {
    if (poll_) poll_();
    if (progress_) progress_(status_);
  }

  DocumentReader open_corpus() const {
    return {options_.input, {.format = options_.format, .field = options_.field}, Prose::kFilledLines};
  }

  bool is_fresh() const {
    std::error_code error;
    return std::filesystem::is_empty(options_.output, error) || error;
  }

  // A store that has no hash of its tokens is compared with them one by one.
  store::Writer open_store() {
    std::error_code ignored;
    const bool unhashed = std::filesystem::exists(options_.output / store::kManifestName, ignored) &&
                          !store::Manifest::read(options_.output).layout.settings.contains(store::kTokenHashSetting);
    if (unhashed) layout_.settings.erase(store::kTokenHashSetting);
    store::Writer writer(options_.output, layout_, store::Writer::Mode::kResume);
    if (unhashed) {
      require_stored_tokens(
          store::Reader(options_.output), [&](Window& window) { return spool_.read(window); }, filter_, poll_);
      spool_.rewind();
    }
    return writer;
  }

  void plan() {
    const ModelGraph& model = opened_.graph;
    taps_ = resolve_taps(model, options_.taps);
    require_fixed_widths(model, taps_);
    for (const Tap& tap : taps_) {
      if (tap.stack == Stack::kDecoder) {
        fail(
            "{} is in the decoder, which needs a target for each source. Capture the encoder's taps, or append what "
            "model.activations gives to a store",
            tap.name);
      }
      layout_.taps.push_back({tap.name, static_cast<std::size_t>(model.graph.values[tap.value].width)});
      status_.taps.push_back(tap.name);
    }
    const WindowCutter cutter(opened_.checkpoint, model, options_);
    if (!options_.dry_run && is_fresh()) require_memory_for(opened_, load_);
    context_ = cutter.context();
    layout_.special_tokens = cutter.special_ids();
    if (options_.skip_special) filter_.skipped_tokens = cutter.special_ids();
    layout_.settings = {{store::kContextSetting, std::to_string(context_)},
                        {"skip_special", options_.skip_special ? "true" : "false"}};
    if (!options_.from.empty()) layout_.settings["from"] = options_.from;
    if (!options_.to.empty()) layout_.settings["to"] = options_.to;
    if (cutter.adds_bos()) layout_.settings["prepend_bos"] = "true";
    read_corpus(cutter);
    if (!options_.dry_run) layout_.settings.merge(model_settings(name_, opened_.checkpoint, model, poll_));
    status_.counting = false;
    status_.bytes = store::estimate_bytes(layout_, status_.rows);
  }

  // A part has the documents that begin in its share of the text.
  std::pair<std::uint64_t, std::uint64_t> own_share() const {
    if (options_.parts == 1) return {0, UINT64_MAX};
    std::uint64_t total = 0;
    DocumentReader reader = open_corpus();
    for (Document document; reader.next(document); report()) total += weight_of(document);
    const std::uint64_t parts = options_.parts;
    const auto start = [&](std::uint64_t part) { return total / parts * part + total % parts * part / parts; };
    return {start(options_.part), start(options_.part + 1)};
  }

  // The settings that it adds are the same for every encoding, name and part of one corpus. So a part tokenises the
  // documents of the others too: merging can then tell that all had the same tokenizer.
  void read_corpus(const WindowCutter& cutter) {
    const auto [begin, end] = own_share();
    DocumentReader reader = open_corpus();
    Digest sum;
    Digest tokens;
    std::int64_t number = 0;
    std::uint64_t offset = 0;
    for (Document document; reader.next(document); ++number) {
      const bool own = offset >= begin && offset < end;
      cutter.cut(document, number, reader.place(), [&](const Window& window) {
        tokens.add(std::span(&window.document, 1));
        tokens.add(window.ids);
        if (own) add(window);
      });
      if (own) ++status_.documents;
      offset += weight_of(document);
      sum.add(std::span(&offset, 1));
      sum.add(document.text);
      sum.add(document.ids);
      report();
    }
    if (number == 0 || (status_.rows == 0 && options_.parts == 1)) {
      fail("{}: there is no token to capture. Put one document on each line",
           options_.input == "-" ? "standard input" : options_.input);
    }
    spool_.rewind();
    layout_.settings["input"] = fmt::format("{} documents, hash {}", number, sum.hex());
    layout_.settings[store::kTokenHashSetting] = tokens.hex();
  }

  void add(const Window& window) {
    constexpr std::uint64_t kRowsBetweenChecks = 1 << 22;
    const std::uint64_t before = status_.rows;
    status_.rows += std::ranges::count_if(window.ids, [&](TokenId id) { return filter_.keeps(id); });
    if (options_.dry_run) return;
    spool_.write(window);
    // A corpus that is far too large, or endless, need not be read to its end.
    if (before / kRowsBetweenChecks == status_.rows / kRowsBetweenChecks || !is_fresh()) return;
    try {
      store::require_free_space(options_.output, store::estimate_bytes(layout_, status_.rows));
    } catch (const Error& error) {
      fail("{}. That counts only the first {} documents; --dry-run counts all", error.what(), status_.documents + 1);
    }
  }

  void require_finite(const store::Rows& rows) const {
    for (std::size_t tap = 0; tap < rows.taps.size(); ++tap) {
      const auto& [name, width] = layout_.taps[tap];
      const auto* values = static_cast<const float*>(rows.taps[tap].data);
      for (std::size_t row = 0; row < rows.count; ++row) {
        if (cpu::kernels().all_finite(values + row * width, width)) continue;
        fail(
            "{} holds NaN or infinity in document {}. If the keys overflow their format, capture into another folder "
            "with --kv f32 (kv=\"f32\" in Python). Otherwise the checkpoint is damaged: download it again",
            name, rows.documents[row]);
      }
    }
  }

  void compute(std::optional<RowPipeline>& pipeline, store::Writer& writer) {
    LoadOptions packed = load_;
    packed.quick_start = false;
    Session session(opened_, packed, poll_);
    TapRunner program(session, taps_, rows_of_a_run(session.model(), taps_[0].stack, context_));
    const auto start = std::chrono::steady_clock::now();
    const auto seconds = [&] {
      return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    };
    const auto take = [&](store::Rows rows) {
      require_finite(rows);
      status_.done_rows += rows.count;
      writer.lend(std::move(rows));
      status_.seconds = seconds();
      report();
    };
    filter_.skipped_rows = status_.resumed_rows;
    pipeline.emplace(program).run([&](Window& window) { return spool_.read(window); }, filter_, take, poll_);
    writer.finish();
    status_.seconds = seconds();
  }

  const std::string& name_;
  const CaptureOptions& options_;
  const LoadOptions& load_;
  const CaptureProgress& progress_;
  const Poll& poll_;
  store::Layout layout_;
  OpenedModel opened_;
  std::vector<Tap> taps_;
  int context_ = 0;
  RowFilter filter_;
  WindowSpool spool_;
  CaptureStatus status_;
};

}  // namespace

CaptureStatus capture(const std::string& path_or_name, const CaptureOptions& options, const LoadOptions& load,
                      const CaptureProgress& progress, const Poll& poll) {
  check_options(options);
  return CaptureJob(path_or_name, options, load, progress, poll).run();
}

}  // namespace strop
