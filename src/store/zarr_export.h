#pragma once

#include <filesystem>

#include "strop/store.h"

namespace strop::store {

/// Replaces this process with the Python package's exporter, since zarr is written by the zarr package. It uses the
/// python3 beside this executable, where pip puts both, or else the one on PATH. `options.format` is not used.
[[noreturn]] void hand_over_to_zarr_export(const Reader& reader, const std::filesystem::path& output,
                                           const ExportOptions& options, bool zstd, bool json);

}  // namespace strop::store
