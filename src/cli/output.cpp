#include "cli/output.h"

#include <poll.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <system_error>

#include "base/error.h"

namespace strop::cli {
namespace {

// Line ends and tabs stay. So does DEL, which terminals ignore. A carriage return could hide a line, and is dropped.
std::string for_terminal(std::string_view text) {
  std::string shown;
  while (!text.empty()) {
    const std::size_t end = std::min(text.find_first_of("\n\t\r\x7f"), text.size());
    shown += printable(text.substr(0, end));
    if (end < text.size() && text[end] != '\r') shown += text[end];
    text.remove_prefix(std::min(end + 1, text.size()));
  }
  return shown;
}

}  // namespace

void write_output(std::string_view text) {
  static const bool is_terminal = ::isatty(STDOUT_FILENO) != 0;
  const std::string shown = is_terminal ? for_terminal(text) : "";
  if (is_terminal) text = shown;
  if (text.empty()) return;
  if (std::fwrite(text.data(), 1, text.size(), stdout) == text.size() && std::fflush(stdout) == 0) return;
  if (errno == EPIPE) throw OutputClosed();
  fail("cannot write to standard output: {}. Free some space or send the output elsewhere",
       std::generic_category().message(errno));
}

void write_report(const Report& report, bool json) { write_output(json ? to_json(report) : to_text(report)); }

void write_report(const Report& report, bool json, const std::optional<std::string>& failure) {
  try {
    write_report(report, json);
  } catch (const OutputClosed&) {
    if (!failure) throw;
  }
  if (failure) throw Error(*failure);
}

void write_reasoning(std::string_view text) {
  static const bool is_terminal = ::isatty(STDERR_FILENO) != 0;
  std::string shown = is_terminal ? for_terminal(text) : std::string(text);
  if (is_terminal && std::getenv("NO_COLOR") == nullptr) shown = fmt::format("\x1b[2m{}\x1b[0m", shown);
  static_cast<void>(std::fwrite(shown.data(), 1, shown.size(), stderr));
}

void write_note(std::string_view text) {
  // If this fails there is nowhere left to say so.
  static_cast<void>(std::fputs((printable(text) + "\n").c_str(), stderr));
}

void write_note_without_waiting(std::string_view text) {
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  pollfd errors{.fd = STDERR_FILENO, .events = POLLOUT};
  if (::poll(&errors, 1, 0) > 0) write_note(text);
}

}  // namespace strop::cli
