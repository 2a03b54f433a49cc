#include "cli/output.h"

#include <poll.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <mutex>
#include <system_error>

#include "base/error.h"

namespace strop::cli {

void write_output(std::string_view text) {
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
