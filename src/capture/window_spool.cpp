#include "capture/window_spool.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>

#include "base/error.h"

namespace strop {

/// One without tokens begins a document.
struct WindowSpool::Head {
  std::uint64_t document;  ///< its number, or else its offset
  std::int32_t position;
  std::uint32_t tokens;
};

WindowSpool::WindowSpool() : file_(nullptr, [](std::FILE* file) { return std::fclose(file); }) {
  const char* chosen = std::getenv("TMPDIR");
  // /tmp is often held in memory.
  folder_ = chosen != nullptr && *chosen != '\0' ? chosen : ::access("/var/tmp", W_OK) == 0 ? "/var/tmp" : "/tmp";
  std::string path = folder_ + "/strop-tokens-XXXXXX";
  const int descriptor = ::mkostemp(path.data(), O_CLOEXEC);
  if (descriptor < 0) reject();
  ::unlink(path.c_str());
  file_.reset(::fdopen(descriptor, "w+b"));
  if (!file_) reject();
}

void WindowSpool::reject() const {
  fail("{}: cannot keep the input's token ids there: {}. Set TMPDIR to a folder with room", folder_,
       std::strerror(errno));
}

void WindowSpool::begin_document(std::uint64_t offset) {
  const Head head{.document = offset};
  if (std::fwrite(&head, sizeof head, 1, file_.get()) != 1) reject();
}

void WindowSpool::write(const Window& window) {
  const Head head{.document = static_cast<std::uint64_t>(window.document),
                  .position = window.position,
                  .tokens = static_cast<std::uint32_t>(window.ids.size())};
  if (std::fwrite(&head, sizeof head, 1, file_.get()) != 1) reject();
  if (std::fwrite(window.ids.data(), sizeof(TokenId), head.tokens, file_.get()) != head.tokens) reject();
}

bool WindowSpool::read_head(Head& head) {
  if (std::fread(&head, sizeof head, 1, file_.get()) == 1) return head.tokens > 0 || head.document < share_end_;
  if (std::ferror(file_.get()) != 0) reject();
  return false;
}

std::uint64_t WindowSpool::keep_share(std::uint64_t begin, std::uint64_t end, const Poll& poll) {
  rewind();
  share_end_ = end;
  std::uint64_t documents = 0;
  std::vector<TokenId> ids;
  for (Head head{}; read_head(head);) {
    if (poll) poll();
    if (head.tokens == 0 && head.document >= begin) ++documents;
    if (documents == 0) share_start_ += static_cast<std::int64_t>(sizeof head + head.tokens * sizeof(TokenId));
    ids.resize(head.tokens);
    if (!ids.empty() && std::fread(ids.data(), sizeof(TokenId), ids.size(), file_.get()) != ids.size()) reject();
  }
  rewind();
  return documents;
}

void WindowSpool::rewind() {
  if (::fseeko(file_.get(), share_start_, SEEK_SET) != 0) reject();
  has_ended_ = false;
}

bool WindowSpool::read(Window& window) {
  Head head{};
  while (!has_ended_ && head.tokens == 0) has_ended_ = !read_head(head);
  if (has_ended_) return false;
  window.document = static_cast<std::int64_t>(head.document);
  window.position = head.position;
  window.ids.resize(head.tokens);
  if (std::fread(window.ids.data(), sizeof(TokenId), head.tokens, file_.get()) != head.tokens) reject();
  return true;
}

}  // namespace strop
