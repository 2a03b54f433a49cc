#include "base/progress_bar.h"

#include <fmt/format.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <utility>

#include "base/report.h"

namespace strop {
namespace {

constexpr const char* kEraseLine = "\r\x1b[K";

std::size_t terminal_width() {
  winsize size{};
  return ::ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

}  // namespace

StatusLine& status_line() {
  static StatusLine line;
  return line;
}

ProgressBar::ProgressBar() : on_terminal_(::isatty(STDERR_FILENO) != 0) {}

void ProgressBar::show(double done, std::string_view label) {
  constexpr int kCells = 24;
  if (!on_terminal_) return;
  done = done > 0 ? std::min(done, 1.0) : 0;
  const std::string line = fmt::format("[{:<{}}] {:3.0f}% {}", std::string(static_cast<int>(done * kCells), '#'),
                                       kCells, done * 100, printable(label));
  const std::lock_guard lock(status_line().mutex);
  // A line that wraps could not be erased.
  static_cast<void>(std::fputs((kEraseLine + line.substr(0, terminal_width() - 1)).c_str(), stderr));
  status_line().has_bar = visible_ = true;
}

void ProgressBar::erase() {
  if (!std::exchange(visible_, false)) return;
  const std::lock_guard lock(status_line().mutex);
  status_line().has_bar = false;
  static_cast<void>(std::fputs(kEraseLine, stderr));
}

}  // namespace strop
