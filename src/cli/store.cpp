#include "strop/store.h"

#include <fmt/format.h>

#include <memory>

#include "cli/commands.h"
#include "cli/output.h"
#include "cli/progress.h"
#include "cli/signals.h"
#include "store/store_summary.h"
#include "store/zarr_export.h"

namespace strop::cli {
namespace {

struct StoreArguments {
  std::string folder;
  std::vector<std::string> folders;
  std::string output;
  std::optional<std::string> format;
  std::optional<std::string> dtype;
  bool shuffle = false;
  store::ExportOptions options;
};

store::Progress store_progress(const char* label, const Poll& poll = {}) {
  return [bar = std::make_shared<ProgressBar>(), label, poll, shown = -1.0](double done) mutable {
    if (poll) poll();
    if (done < shown + 0.002) return;
    shown = done;
    bar->show(done, label);
  };
}

void note_if_unfinished(const store::Reader& reader) {
  if (reader.finished()) return;
  write_note(fmt::format("strop: {} is unfinished; {} rows are committed", reader.folder().string(), reader.rows()));
}

void show_store(const std::string& folder, bool json) {
  const store::Reader reader(folder);
  reader.check_sizes();
  write_report(describe_store(reader), json);
}

void verify_store(const StoreArguments& arguments, bool json) {
  const store::Reader reader(arguments.folder);
  const std::vector<std::string> problems = reader.verify(store_progress("verifying"));
  for (std::size_t i = 0; i + 1 < problems.size(); ++i) write_note("strop: " + problems[i]);
  write_report(Report::record()
                   .add("ok", "intact", problems.empty())
                   .add("finished", "finished", reader.finished())
                   .add("rows", "rows", reader.rows())
                   .add("shards", "shards", reader.shards())
                   .add("problems", Report::list(problems)),
               json, problems.empty() ? std::nullopt : std::optional(problems.back()));
}

void merge_stores(const StoreArguments& arguments, bool json) {
  if (arguments.folders.empty()) throw UsageError("name the stores to merge");
  const std::vector<std::filesystem::path> folders(arguments.folders.begin(), arguments.folders.end());
  store::merge(folders, arguments.output, store_progress("merging"));
  show_store(arguments.output, json);
}

void export_store(const StoreArguments& arguments, bool json) {
  const std::string extension = std::filesystem::path(arguments.output).extension().string();
  const std::string format = arguments.format.value_or(extension.empty() ? "" : extension.substr(1));
  const std::map<std::string, store::ExportFormat> native{{"raw", store::ExportFormat::kRaw},
                                                          {"npy", store::ExportFormat::kNpy},
                                                          {"safetensors", store::ExportFormat::kSafetensors}};
  const bool zarr = format == "zarr" || format == "zarr-zstd";
  if (!zarr && !native.contains(format)) {
    throw UsageError("--format, or else the output's extension, must be raw, npy, safetensors, zarr or zarr-zstd");
  }
  store::ExportOptions options = arguments.options;
  if (arguments.dtype) options.dtype = store::parse_dtype(*arguments.dtype);
  if (arguments.shuffle && !options.seed) options.seed = 0;

  const store::Reader reader(arguments.folder);
  note_if_unfinished(reader);
  if (zarr) store::hand_over_to_zarr_export(reader, arguments.output, options, format == "zarr-zstd", json);
  options.format = native.at(format);
  store::Dtype dtype{};
  clean_up_before_signals([&](const Poll& poll) {
    dtype = store::export_file(reader, arguments.output, options, store_progress("exporting", poll));
  });
  write_report(Report::record()
                   .add("path", "path", arguments.output)
                   .add("format", "format", format)
                   .add("rows", "rows", reader.rows())
                   .add("dtype", "dtype", store::dtype_name(dtype)),
               json);
}

}  // namespace

void add_store(Command& parent) {
  const auto arguments = std::make_shared<StoreArguments>();
  const char* folder_help = "The folder of an activation store";
  Command group = parent.group("store", "Show, check, join or export activation stores", "strop store info acts");
  group
      .command("info", "Show a store's taps, size and settings", "strop store info acts",
               [arguments](bool json) { show_store(arguments->folder, json); })
      .required("STORE", arguments->folder, folder_help);
  group
      .command("verify", "Check every byte against the checksums, and look for NaN and infinity",
               "strop store verify acts", [arguments](bool json) { verify_store(*arguments, json); })
      .required("STORE", arguments->folder, folder_help);
  group
      .command("merge", "Join the parts of a capture, or stores with the same settings",
               "strop store merge part-0 part-1 -o acts", [arguments](bool json) { merge_stores(*arguments, json); })
      .files("STORES", arguments->folders, "The stores to join; they are left as they are")
      .required("-o,--output", arguments->output, "A new or empty folder");
  group
      .command("export", "Write the rows as raw bytes, .npy, safetensors or zarr",
               "strop store export acts --tap blocks.3.hook_resid_post --shuffle -o acts.npy",
               [arguments](bool json) { export_store(*arguments, json); })
      .required("STORE", arguments->folder, folder_help)
      .required("-o,--output", arguments->output, "A path that does not exist yet")
      .option("--format", arguments->format, "raw, npy, safetensors, zarr or zarr-zstd (default: by the extension)")
      .option("--tap", arguments->options.taps, "May be repeated; raw and npy hold one (default: all)")
      .option("--dtype", arguments->dtype, "f32 or the stored type (default: the stored type if the format has it)")
      .flag("--shuffle", arguments->shuffle, "Write the rows in the order of a shuffled pass")
      .option("--seed", arguments->options.seed, "Shuffle with this seed (default: 0)");
}

}  // namespace strop::cli
