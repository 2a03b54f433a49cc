#include "formats/checksums.h"

#include <xxhash.h>

#include <algorithm>

#include "base/arithmetic.h"
#include "base/error.h"
#include "base/json_writer.h"
#include "base/thread_pool.h"
#include "formats/weight_files.h"

namespace strop {
namespace {

constexpr std::size_t kChecksumPieceBytes = 8U << 20;

std::string spell_checksum(std::uint64_t checksum) { return fmt::format("{:016x}", checksum); }

// Pieces let threads share a file. Each is released at once, since a table that stays on disk must not become resident.
std::string checksum_of(const MappedFile& file, const Poll& poll) {
  const std::span<const std::byte> bytes = file.bytes();
  std::vector<XXH64_canonical_t> hashes(ceil_div(bytes.size(), kChecksumPieceBytes));
  ThreadPool pool(static_cast<int>(std::clamp<std::size_t>(hashes.size(), 1, default_threads())));
  const std::size_t between_polls = std::size_t{8} * pool.size();
  for (std::size_t first = 0; first < hashes.size(); first += between_polls) {
    if (poll) poll();
    pool.for_each(std::min(between_polls, hashes.size() - first), [&](std::size_t index, int /*thread*/) {
      const auto rest = bytes.subspan((first + index) * kChecksumPieceBytes);
      const auto piece = rest.first(std::min(rest.size(), kChecksumPieceBytes));
      XXH64_canonicalFromHash(&hashes[first + index], XXH3_64bits(piece.data(), piece.size()));
      MappedFile::release(piece);
    });
  }
  return spell_checksum(XXH3_64bits(hashes.data(), std::span(hashes).size_bytes()));
}

}  // namespace

FolderChecksums::FolderChecksums(std::filesystem::path folder) : folder_(std::move(folder)) {
  const std::filesystem::path list = folder_ / kChecksumFile;
  if (!has_entry(list)) fail("{}: this file is missing, so the folder cannot be checked. Copy it too", list.string());
  Json::read(list).for_each_member([&](const std::string& name, const Json& checksum) {
    if (!stays_inside_folder(name)) checksum.reject("is not a file inside the model's folder");
    checksums_[name] = checksum.string();
  });
}

std::string FolderChecksums::text_for(const std::filesystem::path& folder, const std::vector<std::string>& names,
                                      const Poll& poll) {
  Report list = Report::record();
  for (const std::string& name : names) list.add(name, checksum_of(MappedFile(folder / name), poll));
  return indented_json(list);
}

std::size_t FolderChecksums::text_size(const std::vector<std::string>& names) {
  Report list = Report::record();
  for (const std::string& name : names) list.add(name, spell_checksum(0));
  return indented_json(list).size();
}

std::vector<std::string> FolderChecksums::companions() const {
  std::vector<std::string> names;
  for (const auto& [name, checksum] : checksums_) {
    if (name != kSingleWeightFile) names.push_back(name);
  }
  return names;
}

void FolderChecksums::verify_companions() const {
  for (const std::string& name : companions()) {
    const std::filesystem::path path = folder_ / name;
    const bool present = has_entry(path);
    if (present && checksum_of(MappedFile(path), {}) == checksums_.at(name)) continue;
    fail("{}: {} {}. Restore the file from a copy or, if you changed it on purpose, remove its entry there",
         path.string(), present ? "it does not match its checksum in" : "it is missing, though it has a checksum in",
         kChecksumFile);
  }
}

void FolderChecksums::verify_weights(const std::string& name, const MappedFile& file, const Poll& poll) const {
  const auto expected = checksums_.find(name);
  if (expected != checksums_.end() && checksum_of(file, poll) == expected->second) return;
  fail("{}: {} {}, so the folder is damaged. Restore it from a copy, or quantise the model again",
       (folder_ / name).string(),
       expected == checksums_.end() ? "it has no checksum in" : "it does not match its checksum in", kChecksumFile);
}

}  // namespace strop
