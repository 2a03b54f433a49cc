#include "cli/progress.h"

#include <fmt/format.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <utility>

#include "base/report.h"
#include "formats/hub_client.h"

namespace strop::cli {
namespace {

constexpr const char* kEraseLine = "\r\x1b[K";

std::mutex status_mutex;
bool is_bar_visible = false;

std::size_t terminal_width() {
  winsize size{};
  return ::ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

}  // namespace

ProgressBar::ProgressBar() : on_terminal_(::isatty(STDERR_FILENO) != 0) {}

void ProgressBar::show(double done, std::string_view label) {
  constexpr int kCells = 24;
  if (!on_terminal_) return;
  done = done > 0 ? std::min(done, 1.0) : 0;
  const std::string line = fmt::format("[{:<{}}] {:3.0f}% {}", std::string(static_cast<int>(done * kCells), '#'),
                                       kCells, done * 100, printable(label));
  const std::lock_guard lock(status_mutex);
  // A line that wraps could not be erased.
  static_cast<void>(std::fputs((kEraseLine + line.substr(0, terminal_width() - 1)).c_str(), stderr));
  is_bar_visible = visible_ = true;
}

void ProgressBar::erase() {
  if (!std::exchange(visible_, false)) return;
  const std::lock_guard lock(status_mutex);
  is_bar_visible = false;
  static_cast<void>(std::fputs(kEraseLine, stderr));
}

Spinner::Spinner(std::string label) {
  const char* terminal = std::getenv("TERM");
  if (::isatty(STDERR_FILENO) == 0 || (terminal != nullptr && terminal == std::string_view("dumb"))) return;
  thread_ = std::thread([this, text = std::move(label)] { spin(text); });
}

Spinner::~Spinner() {
  if (!thread_.joinable()) return;
  {
    const std::lock_guard lock(status_mutex);
    has_ended_ = true;
  }
  ended_.notify_one();
  thread_.join();
}

void Spinner::spin(const std::string& label) {
  constexpr int kFramesUnseen = 3;
  constexpr int kFramesPerSecond = 10;
  constexpr std::chrono::milliseconds kFrame(1000 / kFramesPerSecond);
  bool is_shown = false;
  std::unique_lock lock(status_mutex);
  for (int frame = 1; !ended_.wait_for(lock, kFrame, [&] { return has_ended_; }); ++frame) {
    is_shown = frame >= kFramesUnseen && !is_bar_visible && !is_hub_download_running();
    if (!is_shown) continue;
    // The cursor is saved and put back, and wrapping is off in between, so the text that follows is not moved.
    const std::string text = fmt::format("\0337\033[?7l\033[2m {} {}, {} s\033[0m\033[K\033[?7h\0338",
                                         "|/-\\"[frame % 4], label, frame / kFramesPerSecond);
    static_cast<void>(std::fputs(text.c_str(), stderr));
  }
  if (is_shown) static_cast<void>(std::fputs("\033[K", stderr));
}

}  // namespace strop::cli
