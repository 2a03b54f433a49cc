#include "text/byte_stream.h"

#include <archive.h>
#include <fcntl.h>
#include <poll.h>
#include <unistd.h>
#include <zlib.h>

#include <cerrno>
#include <cstring>
#include <new>
#include <optional>
#include <utility>
#include <vector>

#include "base/error.h"

namespace strop {
namespace {

constexpr std::size_t kFileBlock = 1 << 16;
// As far as libarchive looks ahead to recognise a compressed file.
constexpr std::size_t kSignatureBytes = 16;

// libarchive ignores gzip's checksum, and would pass on damaged text.
class GzipCheck {
 public:
  GzipCheck() {
    constexpr int kWithGzipHeader = 16;
    if (inflateInit2(&stream_, MAX_WBITS + kWithGzipHeader) != Z_OK) throw std::bad_alloc();
  }
  GzipCheck(const GzipCheck&) = delete;
  GzipCheck& operator=(const GzipCheck&) = delete;
  ~GzipCheck() { inflateEnd(&stream_); }

  /// Returns the fault, or null. An empty block is the end.
  const char* add(std::string_view block) {
    if (block.empty()) return stream_.total_in == 0 ? nullptr : "it is cut short";
    stream_.next_in = reinterpret_cast<Bytef*>(const_cast<char*>(block.data()));
    stream_.avail_in = block.size();
    while (stream_.avail_in > 0) {
      stream_.next_out = discarded_.data();
      stream_.avail_out = discarded_.size();
      const int status = inflate(&stream_, Z_NO_FLUSH);
      if (status != Z_OK && status != Z_STREAM_END) return stream_.msg != nullptr ? stream_.msg : "invalid data";
      if (status == Z_STREAM_END) inflateReset(&stream_);
    }
    return nullptr;
  }

 private:
  z_stream stream_{};
  std::vector<Bytef> discarded_ = std::vector<Bytef>(kFileBlock);
};

}  // namespace

struct ByteStream::State {
  explicit State(const std::string& path)
      : name(path == "-" ? "standard input" : path),
        file(path == "-" ? ::fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0) : ::open(path.c_str(), O_RDONLY | O_CLOEXEC)) {
    if (file < 0) fail("{}: cannot open it: {}", name, std::strerror(errno));
  }
  State(std::string label, std::string_view bytes)
      : name(std::move(label)), file(-1), raw(bytes), opened(true), opening_unused(true), ended(true) {}
  State(const State&) = delete;
  State& operator=(const State&) = delete;
  ~State() {
    if (file >= 0) ::close(file);
  }

  [[noreturn]] void reject_damage(const char* cause) const {
    fail("{}: the compressed file is damaged ({}). Restore it or download it again", name,
         cause != nullptr ? cause : "it is cut short");
  }

  void append_from_file() {
    if (ended) return;
    const std::size_t kept = raw.size();
    raw.resize(kept + kFileBlock);
    ssize_t size = 0;
    while ((size = ::read(file, raw.data() + kept, kFileBlock)) < 0 && errno == EINTR) {
    }
    if (size < 0) fail("{}: cannot read it: {}", name, std::strerror(errno));
    raw.resize(kept + size);
    ended = size == 0;
  }

  std::string_view next_raw() {
    if (!std::exchange(opening_unused, false)) {
      raw.clear();
      append_from_file();
    }
    if (const char* fault = gzip ? gzip->add(raw) : nullptr) reject_damage(fault);
    return raw;
  }

  // No exception may pass through libarchive.
  static la_ssize_t feed(archive* /*unused*/, void* self, const void** block) {
    State& state = *static_cast<State*>(self);
    try {
      const std::string_view bytes = state.next_raw();
      *block = bytes.data();
      return static_cast<la_ssize_t>(bytes.size());
    } catch (...) {
      state.failure = std::current_exception();
      return ARCHIVE_FATAL;
    }
  }

  void check(int status) const {
    if (failure) std::rethrow_exception(failure);
    if (status < ARCHIVE_WARN) reject_damage(archive_error_string(decompressor.get()));
  }

  void open() {
    while (!ended && raw.size() < kSignatureBytes && raw.find('\n') == std::string::npos) append_from_file();
    opening_unused = true;
    // libarchive would wait for more, while whoever wrote a short line may be waiting for its answer.
    if (raw.size() < kSignatureBytes) return;
    if (raw.starts_with("\x1F\x8B")) gzip.emplace();
    decompressor.reset(archive_read_new());
    if (!decompressor) throw std::bad_alloc();
    for (const auto support :
         {archive_read_support_filter_gzip, archive_read_support_filter_zstd, archive_read_support_filter_xz,
          archive_read_support_filter_bzip2, archive_read_support_format_raw, archive_read_support_format_empty}) {
      support(decompressor.get());
    }
    check(archive_read_open(decompressor.get(), this, nullptr, feed, nullptr));
    archive_entry* entry = nullptr;
    const int status = archive_read_next_header(decompressor.get(), &entry);
    check(status);
    drained = status == ARCHIVE_EOF;
  }

  std::string name;
  int file;
  std::string raw;
  bool opened = false;
  bool opening_unused = false;
  bool ended = false;
  bool drained = false;
  std::optional<GzipCheck> gzip;
  std::exception_ptr failure;
  std::unique_ptr<archive, int (*)(archive*)> decompressor{nullptr, archive_read_free};
};

ByteStream::ByteStream(const std::string& path) : state_(std::make_unique<State>(path)) {}
ByteStream::ByteStream(std::string name, std::string_view bytes)
    : state_(std::make_unique<State>(std::move(name), bytes)) {}
ByteStream::ByteStream(ByteStream&&) noexcept = default;
ByteStream::~ByteStream() = default;

const std::string& ByteStream::name() const { return state_->name; }

std::string_view ByteStream::next_block() {
  State& state = *state_;
  if (!std::exchange(state.opened, true)) state.open();
  if (!state.decompressor) return state.next_raw();
  const void* block = nullptr;
  std::size_t size = 0;
  la_int64_t offset = 0;
  while (size == 0 && !state.drained) {
    const int status = archive_read_data_block(state.decompressor.get(), &block, &size, &offset);
    state.check(status);
    state.drained = status == ARCHIVE_EOF;
  }
  return {static_cast<const char*>(block), size};
}

bool ByteStream::arrives_within(std::chrono::milliseconds time) const {
  pollfd request{.fd = state_->file, .events = POLLIN};
  return state_->ended || ::poll(&request, 1, static_cast<int>(time.count())) != 0;
}

}  // namespace strop
