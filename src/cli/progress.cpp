#include "cli/progress.h"

#include <fmt/format.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <utility>

#include "formats/hub_client.h"

namespace strop::cli {

Spinner::Spinner(std::string label) {
  const char* terminal = std::getenv("TERM");
  if (::isatty(STDERR_FILENO) == 0 || (terminal != nullptr && terminal == std::string_view("dumb"))) return;
  thread_ = std::thread([this, text = std::move(label)] { spin(text); });
}

Spinner::~Spinner() {
  if (!thread_.joinable()) return;
  {
    const std::lock_guard lock(status_line().mutex);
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
  std::unique_lock lock(status_line().mutex);
  for (int frame = 1; !ended_.wait_for(lock, kFrame, [&] { return has_ended_; }); ++frame) {
    is_shown = frame >= kFramesUnseen && !status_line().has_bar && !is_hub_download_running();
    if (!is_shown) continue;
    // The cursor is saved and put back, and wrapping is off in between, so the text that follows is not moved.
    const std::string text = fmt::format("\0337\033[?7l\033[2m {} {}, {} s\033[0m\033[K\033[?7h\0338",
                                         "|/-\\"[frame % 4], label, frame / kFramesPerSecond);
    static_cast<void>(std::fputs(text.c_str(), stderr));
  }
  if (is_shown) static_cast<void>(std::fputs("\033[K", stderr));
}

}  // namespace strop::cli
