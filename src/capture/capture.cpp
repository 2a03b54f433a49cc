#include "strop/capture.h"

#include <algorithm>
#include <chrono>

#include "base/digest.h"
#include "base/error.h"
#include "capture/corpus.h"
#include "capture/provenance.h"
#include "capture/row_pipeline.h"
#include "capture/stored_tokens.h"
#include "capture/window_cutter.h"
#include "capture/window_spool.h"
#include "cpu/kernels.h"
#include "generate/model_state.h"
#include "models/tap_names.h"
#include "runtime/edits.h"
#include "store/layout.h"
#include "store/manifest.h"

namespace strop {
namespace {

using CaptureProgress = std::function<void(const CaptureStatus&)>;

// One more than its bytes, so that empty documents have distinct offsets.
std::uint64_t weight_of(const CaptureDocument& document) {
  return document.text.size() + sizeof(TokenId) * document.ids.size() + 1;
}

void check_options(const CaptureOptions& options) {
  store::parse_dtype(options.dtype);
  if (options.edits.empty() && !options.edits_name.empty()) fail("edits_name is given, but there are no edits");
  if (options.output.empty()) fail("no output folder is named");
  if (options.shard_rows < 0) fail("a shard cannot have {} rows; give 1 or more", options.shard_rows);
  if (options.parts < 1 || options.part < 0 || options.part >= options.parts) {
    fail("there is no shard {}/{}. N shards are numbered from 0/N to N-1/N", options.part, options.parts);
  }
}

/// What a capture needs of its model, which may be loaded already.
struct CaptureModel {
  std::string name;
  const Checkpoint& checkpoint;
  const ModelGraph& graph;
  std::function<void()> require_memory;  ///< empty if it is loaded
  std::function<Session&()> load;        ///< called only if there are rows to compute
  std::function<void(std::size_t tokens, const std::function<void()>& work, const Poll& poll)> run_alone;
};

class CaptureJob {
 public:
  CaptureJob(const CaptureModel& model, const CaptureOptions& options, const CaptureProgress& progress,
             const Poll& poll)
      : model_(model),
        options_(options),
        progress_(progress),
        poll_(poll),
        layout_{.dtype = store::parse_dtype(options.dtype),
                .shard_rows = static_cast<std::size_t>(options.shard_rows)} {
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
    const ModelGraph& model = model_.graph;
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
    WindowCutter cutter(model_.checkpoint, model, options_);
    if (!options_.dry_run && is_fresh() && model_.require_memory) model_.require_memory();
    context_ = cutter.context();
    layout_.special_tokens = cutter.special_ids();
    if (options_.skip_special) filter_.skipped_tokens = cutter.special_ids();
    layout_.settings = {{store::kContextSetting, std::to_string(context_)},
                        {"skip_special", options_.skip_special ? "true" : "false"}};
    if (!options_.from.empty()) layout_.settings["from"] = options_.from;
    if (!options_.to.empty()) layout_.settings["to"] = options_.to;
    if (cutter.adds_bos()) layout_.settings["prepend_bos"] = "true";
    if (!options_.edits.empty()) bind_edits();
    read_corpus(cutter);
    if (!options_.dry_run) layout_.settings.merge(model_settings(model_.name, model_.checkpoint, model, poll_));
    status_.counting = false;
    status_.bytes = store::estimate_bytes(layout_, status_.rows);
  }

  void bind_edits() {
    edits_.emplace(model_.graph, options_.edits, EditedInput{.tokens = context_, .is_open = true});
    if (std::ranges::count(edits_->all(), Stack::kDecoder, &BoundEdit::stack) > 0)
      fail("an edit is in the decoder, and a capture runs only the encoder. Leave it out");
    for (Tap& tap : taps_) tap.value = edits_->observed(model_.graph, tap);
    std::string& recorded = layout_.settings["edits"] = "hash " + edits_->digest();
    for (const Edit& edit : options_.edits) recorded += ", " + edit.tap;
    if (!options_.edits_name.empty()) layout_.settings["edits_name"] = options_.edits_name;
    if (!edits_->has_function() || !options_.edits_name.empty()) return;
    constexpr const char* kReason = "an edit is a function, and only edits_name could tell it from another";
    if (options_.parts > 1) fail("{}. Give all parts the same edits_name", kReason);
    if (std::error_code ignored; std::filesystem::exists(options_.output / store::kManifestName, ignored)) {
      fail(
          "{}: a store exists here already, and cannot be resumed: {}. Capture into another folder, with an edits_name",
          options_.output.string(), kReason);
    }
  }

  // The settings that it adds are the same for every kind of source, encoding, name and part of one corpus. So a part
  // tokenises the documents of the others too: merging can then tell that all had the same tokenizer.
  void read_corpus(WindowCutter& cutter) {
    Corpus corpus(options_);
    const bool spools = !options_.dry_run || options_.parts > 1;
    Digest sum;
    Digest tokens;
    std::uint64_t offset = 0;
    for (CaptureDocument document; corpus.next(document); report()) {
      const std::string place = corpus.place();
      cutter.apply_template(document, place);
      if (spools) spool_.begin_document(offset);
      cutter.cut(document, static_cast<std::int64_t>(status_.documents), place, [&](const Window& window) {
        tokens.add(std::span(&window.document, 1));
        tokens.add(window.ids);
        if (spools) spool_.write(window);
        count_rows(window);
      });
      ++status_.documents;
      offset += weight_of(document);
      sum.add(std::span(&offset, 1));
      sum.add(document.text);
      sum.add(document.ids);
    }
    if (status_.rows == 0) {
      fail("{}: there is no token to capture. {}", corpus.name(),
           options_.documents ? "If an iterator was read before, make a new one" : "Put one document on each line");
    }
    layout_.settings["input"] = fmt::format("{} documents, hash {}", status_.documents, sum.hex());
    layout_.settings[store::kTokenHashSetting] = tokens.hex();
    if (options_.parts > 1) keep_own_share(offset);
    spool_.rewind();
  }

  // A part has the documents that begin in its share of the text.
  void keep_own_share(std::uint64_t total) {
    const std::uint64_t parts = options_.parts;
    const auto start = [&](std::uint64_t part) { return total / parts * part + total % parts * part / parts; };
    status_.documents = spool_.keep_share(start(options_.part), start(options_.part + 1), poll_);
    status_.rows = 0;
    for (Window window; spool_.read(window); report()) status_.rows += filter_.rows_in(window);
  }

  void count_rows(const Window& window) {
    constexpr std::uint64_t kRowsBetweenChecks = 1 << 22;
    const std::uint64_t before = status_.rows;
    status_.rows += filter_.rows_in(window);
    // A corpus that is far too large, or endless, need not be read to its end.
    if (options_.dry_run || before / kRowsBetweenChecks == status_.rows / kRowsBetweenChecks || !is_fresh()) return;
    try {
      store::require_free_space(options_.output, store::estimate_bytes(layout_, status_.rows / options_.parts));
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
    Session& session = model_.load();
    const int rows_at_once = rows_of_a_run(session.model(), taps_[0].stack, context_);
    const SessionTurn turn = [&](const std::function<void()>& work, const Poll& poll) {
      model_.run_alone(std::max(rows_at_once, context_), work, poll);
    };
    // A model that cannot give a turn says so here, and not in a destructor.
    turn([] {}, poll_);
    // Its last window has pages in the session's cache, so it is destroyed in a turn too.
    const auto destroy = [&](const TapRunner* runner) { model_.run_alone(0, [&] { delete runner; }, {}); };
    const std::unique_ptr<TapRunner, decltype(destroy)> program(
        new TapRunner(session, taps_, rows_at_once, edits_ ? &*edits_ : nullptr), destroy);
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
    pipeline.emplace(*program, turn).run([&](Window& window) { return spool_.read(window); }, filter_, take, poll_);
    writer.finish();
    status_.seconds = seconds();
  }

  const CaptureModel& model_;
  const CaptureOptions& options_;
  const CaptureProgress& progress_;
  const Poll& poll_;
  store::Layout layout_;
  std::vector<Tap> taps_;
  int context_ = 0;
  std::optional<BoundEdits> edits_;
  RowFilter filter_;
  WindowSpool spool_;
  CaptureStatus status_;
};

}  // namespace

CaptureStatus capture(const std::string& path_or_name, const CaptureOptions& options, const LoadOptions& load,
                      const CaptureProgress& progress, const Poll& poll) {
  check_options(options);
  const OpenedModel opened = open_model(path_or_name, load, poll);
  LoadOptions packed = load;
  packed.quick_start = false;
  std::optional<Session> session;
  const CaptureModel model{.name = ModelOrigin(path_or_name, opened.checkpoint).name(),
                           .checkpoint = opened.checkpoint,
                           .graph = opened.graph,
                           .require_memory = [&] { require_memory_for(opened, load); },
                           .load = [&]() -> Session& { return session.emplace(opened, packed, poll); },
                           .run_alone = [](std::size_t, const std::function<void()>& work, const Poll&) { work(); }};
  return CaptureJob(model, options, progress, poll).run();
}

CaptureStatus capture(const Model& model, const CaptureOptions& options, const CaptureProgress& progress,
                      const Poll& poll) {
  check_options(options);
  Model::State& state = model.state();
  const Checkpoint checkpoint = state.origin.reopen(poll);
  const CaptureModel loaded{.name = state.origin.name(),
                            .checkpoint = checkpoint,
                            .graph = state.graph(),
                            .load = [&]() -> Session& { return state.session; },
                            .run_alone = std::bind_front(&Scheduler::run_alone, &state.scheduler)};
  return CaptureJob(loaded, options, progress, poll).run();
}

}  // namespace strop
