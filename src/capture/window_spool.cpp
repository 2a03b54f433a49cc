#include "capture/window_spool.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>

#include "base/error.h"

namespace strop {
namespace {

struct SpooledHead {
  std::int64_t document;
  std::int32_t position;
  std::uint32_t tokens;
};

}  // namespace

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

void WindowSpool::write(const Window& window) {
  const SpooledHead head{window.document, window.position, static_cast<std::uint32_t>(window.ids.size())};
  if (std::fwrite(&head, sizeof head, 1, file_.get()) != 1) reject();
  if (std::fwrite(window.ids.data(), sizeof(TokenId), head.tokens, file_.get()) != head.tokens) reject();
}

void WindowSpool::rewind() {
  if (std::fseek(file_.get(), 0, SEEK_SET) != 0) reject();
}

bool WindowSpool::read(Window& window) {
  SpooledHead head{};
  if (std::fread(&head, sizeof head, 1, file_.get()) != 1) {
    if (std::ferror(file_.get()) != 0) reject();
    return false;
  }
  window.document = head.document;
  window.position = head.position;
  window.ids.resize(head.tokens);
  if (std::fread(window.ids.data(), sizeof(TokenId), head.tokens, file_.get()) != head.tokens) reject();
  return true;
}

}  // namespace strop
