#include <algorithm>

#include "base/arithmetic.h"
#include "base/atomic_file.h"
#include "base/error.h"
#include "formats/npy.h"
#include "store/reader_state.h"
#include "store/row_order.h"

namespace strop::store {
namespace {

struct ExportedColumn {
  std::size_t index;
  Column column;  // as it is written
  bool widen;
};

Dtype exported_dtype(const Reader& reader, const ExportOptions& options) {
  const Dtype stored = reader.layout().dtype;
  const bool lacking = stored == Dtype::kQ8 || (stored == Dtype::kBF16 && options.format == ExportFormat::kNpy);
  const Dtype dtype = options.dtype.value_or(lacking ? Dtype::kF32 : stored);
  reader.state().check_dtype(dtype);
  return dtype;
}

std::vector<ExportedColumn> exported_columns(const Reader& reader, const ExportOptions& options, Dtype dtype) {
  const std::vector<Column>& all = reader.state().format.columns();
  const std::size_t taps = reader.layout().taps.size();
  std::vector<bool> chosen(all.size());
  std::fill_n(chosen.begin(), taps, options.taps.empty());
  for (const std::string& name : options.taps) {
    const auto found = std::find_if(all.begin(), all.end(), [&](const Column& c) { return c.name == name; });
    chosen[found != all.end() ? found - all.begin() : reader.find_tap(name)] = true;
  }
  if (options.format == ExportFormat::kSafetensors) {
    std::fill(chosen.begin() + static_cast<std::ptrdiff_t>(taps), chosen.end(), true);
  } else if (std::count(chosen.begin(), chosen.end(), true) != 1) {
    fail("{}: a raw or .npy file holds one tap. Name one, such as {}, or export to safetensors",
         reader.folder().string(), all.front().name);
  }

  // Labels go first, widest first, so that every tensor is aligned.
  std::vector<ExportedColumn> columns;
  for (std::size_t i = taps; i < all.size(); ++i) {
    if (chosen[i]) columns.push_back({i, all[i], false});
  }
  for (std::size_t i = 0; i < taps; ++i) {
    if (chosen[i])
      columns.push_back({i, Column::of_tap(reader.layout().taps[i], dtype), dtype != reader.layout().dtype});
  }
  return columns;
}

void require_unused_name(const std::filesystem::path& path) {
  if (std::error_code error; std::filesystem::exists(std::filesystem::symlink_status(full_path(path), error))) {
    fail("{}: it exists already. Remove it, or choose another name", path.string());
  }
}

}  // namespace

Dtype export_file(const Reader& reader, const std::filesystem::path& output, const ExportOptions& options,
                  const Progress& progress) {
  const Dtype dtype = exported_dtype(reader, options);
  const std::vector<ExportedColumn> columns = exported_columns(reader, options, dtype);
  const std::filesystem::path target = full_path(output);
  require_unused_name(output);

  std::vector<TensorSpec> tensors;
  std::uint64_t total = 0;
  for (const ExportedColumn& exported : columns) {
    tensors.push_back(exported.column.spec(reader.rows()));
    total += tensors.back().bytes();
  }
  std::string header;
  if (options.format == ExportFormat::kNpy) header = npy_header(tensors.front(), kPage);
  if (options.format == ExportFormat::kSafetensors)
    header = safetensors_header(tensors, reader.layout().settings, kPage);
  require_free_space(target, header.size() + total);

  // Verifying counts as the first third of the work.
  const auto report = [&](double done) {
    if (progress) progress(done);
  };
  require_intact(reader, [&](double done) { report(done / 3); });
  create_folder(target.parent_path());
  OutputFile file(target);
  file.append(std::as_bytes(std::span(header)));
  const RowOrder order(reader, {.seed = options.seed});
  Buffer piece;
  std::uint64_t written = 0;
  for (const auto& [index, column, widen] : columns) {
    const std::size_t step = std::clamp<std::size_t>((32U << 20) / column.row_bytes, 1, 65536);
    for (std::uint64_t first = 0; first < order.size(); first += step) {
      const std::vector<std::int64_t> rows = order.rows(first, step);
      const std::size_t bytes = rows.size() * column.row_bytes;
      piece.reserve(bytes);
      reader.state().gather(index, rows, widen, piece.data());
      file.append({piece.data(), bytes});
      written += bytes;
      report((1 + 2 * static_cast<double>(written) / static_cast<double>(total)) / 3);
    }
  }
  file.sync();
  // The name may have been taken meanwhile.
  require_unused_name(target);
  file.commit();
  return dtype;
}

}  // namespace strop::store
