#include "base/mapped_file.h"

#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdint>
#include <cstring>
#include <utility>

#include "base/error.h"

namespace strop {

MappedFile::MappedFile(const File& file) : stamp_(file.stamp()) {
  const std::size_t size = stamp_.size;
  // An empty file cannot be mapped, yet C's functions take no null pointer, even with a size of zero.
  const void* address = "";
  if (size > 0) address = ::mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.descriptor(), 0);
  if (address == MAP_FAILED) fail("{}: cannot map its {} bytes: {}", file.path().string(), size, std::strerror(errno));
  bytes_ = {static_cast<const std::byte*>(address), size};
  guard_ = std::make_unique<FaultGuard>(bytes_);
}

MappedFile::MappedFile(MappedFile&& other) noexcept
    : stamp_(other.stamp_), bytes_(std::exchange(other.bytes_, {})), guard_(std::move(other.guard_)) {}

MappedFile& MappedFile::operator=(MappedFile&& other) noexcept {
  std::swap(stamp_, other.stamp_);
  std::swap(bytes_, other.bytes_);
  std::swap(guard_, other.guard_);
  return *this;
}

MappedFile::~MappedFile() {
  guard_.reset();
  if (!bytes_.empty()) ::munmap(const_cast<std::byte*>(bytes_.data()), bytes_.size());
}

void MappedFile::require_unchanged(const File& file) const {
  if (guard_->tripped()) fail_as_changed(file.path());
  file.require_stamp(stamp_);
}

void MappedFile::release(std::span<const std::byte> mapped) {
  if (mapped.empty()) return;
  const std::size_t lead = reinterpret_cast<std::uintptr_t>(mapped.data()) % ::sysconf(_SC_PAGESIZE);
  ::madvise(const_cast<std::byte*>(mapped.data()) - lead, mapped.size() + lead, MADV_DONTNEED);
}

MappedFiles::~MappedFiles() {
  try {
    require_unchanged();
  } catch (const std::exception&) {
    *last_verdict_ = std::current_exception();
  }
}

const MappedFile& MappedFiles::add(const std::filesystem::path& path) {
  File file(path);
  MappedFile map(file);
  return entries_.emplace_back(Entry{std::move(file), std::move(map)}).map;
}

void MappedFiles::require_unchanged() const {
  for (const auto& [file, map] : entries_) map.require_unchanged(file);
}

std::string MappedFiles::identity() const {
  std::string text;
  for (const auto& [file, map] : entries_) {
    struct stat status {};
    if (::fstat(file.descriptor(), &status) != 0) fail_as_changed(file.path());
    const FileStamp& stamp = map.stamp();
    text += fmt::format("{} {} {}.{} {}\n", status.st_ino, stamp.size, stamp.modified_seconds,
                        stamp.modified_nanoseconds, status.st_ctime);
  }
  return text;
}

std::string FileWatch::identity() const {
  std::string text;
  for (const Watched& watched : watched_) {
    if (const auto files = watched.files.lock()) text += files->identity();
  }
  return text;
}

void FileWatch::require_unchanged() const {
  for (const Watched& watched : watched_) {
    if (const auto files = watched.files.lock()) {
      files->require_unchanged();
    } else if (*watched.verdict) {
      std::rethrow_exception(*watched.verdict);
    }
  }
}

}  // namespace strop
