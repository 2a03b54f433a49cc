#include "cli/piped_text.h"

#include <poll.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

#include "base/error.h"
#include "base/thread_pool.h"
#include "cli/output.h"
#include "text/text_file.h"

namespace strop::cli {
namespace {

constexpr int kPatienceSeconds = 3;

bool has_unread_bytes() {
  int bytes = 0;
  return ::ioctl(STDIN_FILENO, FIONREAD, &bytes) == 0 && bytes > 0;
}

}  // namespace

PipedText::PipedText(bool is_promised) : is_promised_(is_promised), deadline_(now_seconds() + kPatienceSeconds) {}

std::string PipedText::before(const std::string& prompt) {
  struct stat input {};
  if (!is_promised_) {
    if (::fstat(STDIN_FILENO, &input) != 0) return prompt;
    // In `while read line; do strop run MODEL "$line"; done < FILE`, the rest of the file is the loop's.
    if (S_ISREG(input.st_mode) && ::lseek(STDIN_FILENO, 0, SEEK_CUR) > 0) {
      if (has_unread_bytes())
        write_note("strop: another reader has begun standard input, so it is left alone. --input - reads the rest");
      return prompt;
    }
    if (!S_ISREG(input.st_mode) && !S_ISFIFO(input.st_mode) && !S_ISSOCK(input.st_mode)) return prompt;
    gave_up_ = !has_come();
  }
  if (gave_up_) {
    write_note(fmt::format(
        "strop: nothing came on standard input in {} s, so PROMPT is used alone. --input - waits for it, and "
        "< /dev/null skips the wait",
        kPatienceSeconds));
    return prompt;
  }
  std::string text = read_text("-");
  text.erase(text.find_last_not_of('\n') + 1);
  return text.empty() || prompt.empty() ? text + prompt : text + "\n\n" + prompt;
}

// The end of the input counts too.
bool PipedText::has_come() const {
  pollfd input{.fd = STDIN_FILENO, .events = POLLIN};
  return ::poll(&input, 1, static_cast<int>(1000 * std::max(0.0, deadline_ - now_seconds()))) > 0;
}

void PipedText::refuse_late_text() const {
  if (gave_up_ && has_unread_bytes()) {
    fail("text came on standard input after the answer had begun without it. Run again with --input -, which waits");
  }
}

}  // namespace strop::cli
