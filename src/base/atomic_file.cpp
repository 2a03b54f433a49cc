#include "base/atomic_file.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <deque>
#include <utility>

#include "base/arithmetic.h"
#include "base/error.h"
#include "base/platform.h"

namespace strop {
namespace {

// A rename would put a file in the place of a pipe or a device.
std::filesystem::path replaceable(std::filesystem::path path) {
  std::error_code ignored;
  const std::filesystem::file_status status = std::filesystem::status(path, ignored);
  if (!path.has_filename() || (std::filesystem::exists(status) && !std::filesystem::is_regular_file(status))) {
    fail("{}: cannot write it: it is not a regular file. Choose another name", path.string());
  }
  return path;
}

}  // namespace

OutputFile::OutputFile(std::filesystem::path path)
    : path_(replaceable(std::move(path))),
      partial_(path_.string() + kSuffix, LockedEntry::Kind::kFile,
               path_.string() + ": another process is writing it. Wait for it, or choose another name") {
  if (::ftruncate(partial_.descriptor(), 0) != 0) fail_to_write(path_, errno);
}

void OutputFile::append(std::span<const std::byte> bytes) {
  if (const int cause = write_at(partial_.descriptor(), size_, bytes)) fail_to_write(path_, cause);
  size_ += bytes.size();
  synced_ = false;
}

void OutputFile::write_uncached(std::span<const std::byte> pages, std::size_t page_size) {
  const int descriptor = partial_.descriptor();
  const bool direct = platform::bypass_cache(descriptor, true) &&
                      write_at(descriptor, 0, {pages.data(), round_up(pages.size(), page_size)}) == 0;
  // Some file systems refuse the flag and some the write. A real failure shows again here.
  if (!direct) {
    if (!platform::bypass_cache(descriptor, false)) fail_to_write(path_, errno);
    append(pages);
  }
  if (::ftruncate(descriptor, std::ssize(pages)) != 0) fail_to_write(path_, errno);
}

void OutputFile::sync() {
  if (!synced_ && platform::sync_to_disk(partial_.descriptor()) != 0) fail_to_write(path_, errno);
  synced_ = true;
}

void OutputFile::commit() {
  sync();
  partial_.move_to(path_);
  sync_folder(path_.parent_path());
}

void write_atomically(const std::filesystem::path& path, std::string_view content) {
  write_together({{path, content}});
}

void write_together(std::initializer_list<FileContent> files) {
  std::deque<OutputFile> outputs;
  for (const auto& [path, content] : files) {
    create_folder(path.parent_path());
    outputs.emplace_back(path).append(std::as_bytes(std::span(content)));
    outputs.back().sync();
  }
  for (OutputFile& output : outputs) output.commit();
}

void require_writable(const std::filesystem::path& path) {
  create_folder(path.parent_path());
  const OutputFile discarded(path);
}

void require_own_or_absent(const std::filesystem::path& path, std::string_view command,
                           const std::function<bool(std::string_view)>& is_own) {
  constexpr std::uint64_t kStartBytes = 4096;
  std::error_code ignored;
  if (!std::filesystem::exists(replaceable(path), ignored)) return;
  const File file(path);
  std::string start(std::min(file.size(), kStartBytes), '\0');
  file.read(0, std::as_writable_bytes(std::span(start)));
  if (start.empty() || is_own(start)) return;
  fail("{}: this file is not from `strop {}`, and would be overwritten. Move it away, or choose another output",
       path.string(), command);
}

void require_distinct(const std::filesystem::path& output, const std::filesystem::path& input) {
  for (const std::string& written : {output.string(), output.string() + OutputFile::kSuffix}) {
    std::error_code ignored;
    if (!std::filesystem::equivalent(written, input == "-" ? "/dev/stdin" : input, ignored)) continue;
    fail("{}: this is the input, and it would be overwritten. Choose another output", written);
  }
}

}  // namespace strop
