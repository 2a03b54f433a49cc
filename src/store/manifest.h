#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "store/shard.h"
#include "strop/store.h"

namespace strop::store {

constexpr const char* kManifestName = "manifest.json";

/// A shard is committed once the manifest counts it. All but the last shard of a finished store are full.
struct Manifest {
  Layout layout;
  std::uint64_t rows = 0;
  bool finished = false;
  std::vector<std::uint64_t> checksums;  ///< XXH3 of each shard's file, up to the rows' checksums
  int version = kFormatVersion;          ///< a store that is resumed keeps its own

  static Manifest read(const std::filesystem::path& folder);
  void write(const std::filesystem::path& folder) const;
  std::string text() const;
  std::size_t rows_in(std::size_t shard) const;
};

}  // namespace strop::store
