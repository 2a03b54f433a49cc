#include "cli/terminal.h"

#include <poll.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <cstdlib>

#include "base/error.h"
#include "cli/signals.h"

namespace strop::cli {
namespace {

// A terminal silently drops what a line has beyond this.
constexpr std::size_t kTerminalLineBytes = 4095;

std::optional<std::string> read_terminal_line(const char* prompt) {
  static_cast<void>(std::fputs(prompt, stderr));
  std::string line;
  while (!line.ends_with('\n')) {
    // With a timeout, because the signal may go to another thread.
    pollfd input{.fd = STDIN_FILENO, .events = POLLIN};
    const bool ready = ::poll(&input, 1, 100) > 0;
    CaughtSignals::poll();
    if (!ready) continue;
    std::array<char, kTerminalLineBytes + 1> bytes{};
    const ssize_t size = ::read(STDIN_FILENO, bytes.data(), bytes.size());
    if (size <= 0) return line.empty() ? std::nullopt : std::optional(line);
    if (size == std::ssize(bytes)) {
      fail("a terminal cuts lines at {} bytes. Continue shorter lines with \\, or use --input", kTerminalLineBytes);
    }
    line.append(bytes.data(), size);
  }
  line.pop_back();
  return line;
}

}  // namespace

std::optional<std::string> read_message() {
  std::optional<std::string> message = read_terminal_line("> ");
  while (message && message->ends_with('\\')) {
    message->back() = '\n';
    *message += read_terminal_line(". ").value_or("");
  }
  return message;
}

void write_reasoning(std::string_view text) {
  static const bool dims = ::isatty(STDERR_FILENO) != 0 && std::getenv("NO_COLOR") == nullptr;
  const std::string shown = dims ? fmt::format("\x1b[2m{}\x1b[0m", text) : std::string(text);
  static_cast<void>(std::fwrite(shown.data(), 1, shown.size(), stderr));
}

}  // namespace strop::cli
