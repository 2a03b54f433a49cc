#include "cli/line_editor.h"

#include <histedit.h>
#include <poll.h>
#include <unistd.h>
#include <utf8proc.h>

#include <array>
#include <atomic>
#include <clocale>
#include <cstdio>
#include <cstdlib>
#include <utility>

#include "base/error.h"
#include "cli/signals.h"

#ifdef __APPLE__
#include <xlocale.h>
#endif

namespace strop::cli {
namespace {

constexpr int kHistoryEntries = 1000;
// Keys that follow each other so quickly were not typed.
constexpr int kPasteGapMs = 20;
// Stands for a line end that does not send the message.
constexpr wchar_t kLineBreakKey = L'\x1e';
constexpr std::wstring_view kPasteEnd = L"\x1b[201~";

// The terminal must get its modes back before one of these stops or ends the process.
constexpr std::array kEditingSignals = {SIGWINCH, SIGTSTP, SIGTERM, SIGHUP, SIGQUIT};
std::atomic<int> editing_signal = 0;

// Text is UTF-8 whatever the environment says, and libedit follows the locale.
class Utf8Locale {
 public:
  Utf8Locale() : previous_(::uselocale(utf8())) {}
  Utf8Locale(const Utf8Locale&) = delete;
  Utf8Locale& operator=(const Utf8Locale&) = delete;
  ~Utf8Locale() { ::uselocale(previous_); }

 private:
  static locale_t utf8() {
#ifdef __APPLE__
    static const locale_t locale = ::newlocale(LC_CTYPE_MASK, "en_US.UTF-8", nullptr);
#else
    static const locale_t locale = ::newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
#endif
    return locale;
  }

  locale_t previous_;
};

std::string narrowed(std::wstring_view text) {
  std::string result;
  for (const wchar_t character : text) {
    std::array<utf8proc_uint8_t, 4> bytes{};
    result.append(bytes.begin(), bytes.begin() + utf8proc_encode_char(character, bytes.data()));
  }
  return result;
}

}  // namespace

class LineEditor::State {
 public:
  State() {
    // libedit edits only if it also writes to a terminal.
    if (::isatty(STDERR_FILENO) == 0) own_output_.reset(std::fopen("/dev/tty", "w"));
    editor_.reset(el_init("strop", stdin, output(), output()));
    if (!editor_ || !history_) throw std::bad_alloc();
    HistEvent event;
    history(history_.get(), &event, H_SETSIZE, kHistoryEntries);
    history(history_.get(), &event, H_SETUNIQUE, 1);
    EditLine* editor = editor_.get();
    el_set(editor, EL_CLIENTDATA, this);
    el_set(editor, EL_EDITOR, "emacs");
    el_set(editor, EL_HIST, history, history_.get());
    el_set(
        editor, EL_PROMPT, +[](EditLine* asking) { return of(asking).prompt_.data(); });
    el_wset(
        editor, EL_GETCFN, +[](EditLine* asking, wchar_t* key) { return of(asking).give_key(*key); });
    add_function(L"strop-paste", [](EditLine* asking, wint_t) { return of(asking).insert_paste(); });
    add_function(L"strop-line-break", [](EditLine* asking, wint_t) { return of(asking).insert(L"\n"); });
    bind({{"^R", "em-inc-search-prev"},
          {"^W", "ed-delete-prev-word"},
          {"^U", "vi-kill-line-prev"},
          {"\\e[3~", "ed-delete-next-char"},
          {"\\e[1~", "ed-move-to-beg"},
          {"\\e[4~", "ed-move-to-end"},
          {"\\e[1;5C", "em-next-word"},
          {"\\e[1;5D", "ed-prev-word"},
          {"\\e^J", "strop-line-break"},
          {"\\e^M", "strop-line-break"}});
    // The user's ~/.editrc may replace all the keys above, but not those that pasting needs.
    el_source(editor, nullptr);
    bind({{"\\e[200~", "strop-paste"}, {"\\036", "strop-line-break"}, {"^I", "ed-insert"}});
  }

  std::optional<std::string> read(const std::string& prompt) {
    prompt_ = prompt;
    el_resize(editor_.get());
    begin_editing();
    int count = 0;
    const wchar_t* line = el_wgets(editor_.get(), &count);
    end_editing();
    if (const int number = editing_signal.exchange(0)) static_cast<void>(std::raise(number));
    if (failure_) {
      input_.clear();
      std::rethrow_exception(std::exchange(failure_, nullptr));
    }
    if (line == nullptr || count <= 0 || has_ended_) return std::nullopt;
    std::string text = narrowed({line, static_cast<std::size_t>(count)});
    while (text.ends_with('\n')) text.pop_back();
    return text;
  }

  void remember(const std::string& entry) {
    HistEvent event;
    history(history_.get(), &event, H_ENTER, entry.c_str());
  }

 private:
  using Function = unsigned char (*)(EditLine*, wint_t);

  static State& of(EditLine* editor) {
    void* state = nullptr;
    el_get(editor, EL_CLIENTDATA, &state);
    return *static_cast<State*>(state);
  }

  std::FILE* output() const { return own_output_ ? own_output_.get() : stderr; }

  void add_function(const wchar_t* name, Function function) { el_wset(editor_.get(), EL_ADDFN, name, name, function); }

  void bind(std::initializer_list<std::pair<const char*, const char*>> keys) {
    for (const auto& [key, function] : keys) el_set(editor_.get(), EL_BIND, key, function, nullptr);
  }

  // Asks the terminal to put marks around what is pasted.
  void mark_pastes(bool wanted) const {
    const char* terminal = std::getenv("TERM");
    if (terminal == nullptr || terminal == std::string_view("dumb")) return;
    static_cast<void>(std::fputs(wanted ? "\x1b[?2004h" : "\x1b[?2004l", output()));
    static_cast<void>(std::fflush(output()));
  }

  // libedit's own handlers would pass a signal on to the whole process group.
  void begin_editing() {
    struct sigaction action {};
    action.sa_handler = [](int number) { editing_signal = number; };
    action.sa_flags = SA_RESTART;
    for (std::size_t i = 0; i < kEditingSignals.size(); ++i) ::sigaction(kEditingSignals[i], &action, &replaced_[i]);
    el_set(editor_.get(), EL_PREP_TERM, 1);
    mark_pastes(true);
  }

  void end_editing() {
    mark_pastes(false);
    el_set(editor_.get(), EL_PREP_TERM, 0);
    for (std::size_t i = 0; i < kEditingSignals.size(); ++i) ::sigaction(kEditingSignals[i], &replaced_[i], nullptr);
  }

  void serve_signals() {
    CaughtSignals::poll();
    const int number = editing_signal.exchange(0);
    if (number == SIGWINCH) el_resize(editor_.get());
    if (number == 0 || number == SIGWINCH) return;
    end_editing();
    static_cast<void>(std::raise(number));
    begin_editing();
    el_set(editor_.get(), EL_REFRESH);
  }

  // Whether there is input, now or within the time.
  bool has_input(int milliseconds) {
    pollfd terminal{.fd = STDIN_FILENO, .events = POLLIN};
    if (!input_.empty() || ::poll(&terminal, 1, milliseconds) <= 0) return !input_.empty();
    std::array<char, 256> bytes{};
    const ssize_t size = ::read(STDIN_FILENO, bytes.data(), bytes.size());
    has_ended_ = size <= 0;
    if (!has_ended_) input_.assign(bytes.data(), size);
    return !has_ended_;
  }

  // Every kind of line end comes as \n, and bytes that are not UTF-8 as U+FFFD.
  std::optional<wchar_t> next_character() {
    // With a timeout, because a signal may go to another thread.
    while (!has_input(100)) {
      if (has_ended_) return std::nullopt;
      serve_signals();
    }
    std::string bytes(1, take_byte());
    if (bytes[0] == '\r' || bytes[0] == '\n') {
      if (has_input(kPasteGapMs) && input_[0] == (bytes[0] == '\r' ? '\n' : '\r')) take_byte();
      return L'\n';
    }
    const auto length = static_cast<unsigned char>(utf8proc_utf8class[static_cast<unsigned char>(bytes[0])]);
    while (bytes.size() < length && has_input(1000) && (input_[0] & 0xC0) == 0x80) bytes += take_byte();
    utf8proc_int32_t code = 0;
    const auto* start = reinterpret_cast<const utf8proc_uint8_t*>(bytes.data());
    return utf8proc_iterate(start, std::ssize(bytes), &code) > 0 ? code : L'\uFFFD';
  }

  char take_byte() {
    const char byte = input_[0];
    input_.erase(0, 1);
    return byte;
  }

  // libedit is C, so an exception waits in `failure_` until it has returned.
  std::optional<wchar_t> next_character_or_fail() noexcept {
    try {
      return failure_ ? std::nullopt : next_character();
    } catch (...) {
      failure_ = std::current_exception();
      return std::nullopt;
    }
  }

  // A terminal that does not mark a paste gives it away by sending more at once after a line end.
  int give_key(wchar_t& key) {
    const std::optional<wchar_t> character = next_character_or_fail();
    if (!character) return 0;
    key = *character == L'\n' && previous_key_ != L'\x1b' && has_input(0) ? kLineBreakKey : *character;
    previous_key_ = key;
    return 1;
  }

  unsigned char insert(const std::wstring& text) {
    return text.empty() || el_winsertstr(editor_.get(), text.c_str()) == 0 ? CC_REFRESH : CC_ERROR;
  }

  unsigned char insert_paste() {
    std::wstring text;
    while (!text.ends_with(kPasteEnd)) {
      const std::optional<wchar_t> character = next_character_or_fail();
      if (!character) return CC_EOF;
      if (*character != 0) text += *character;
    }
    return insert(text.substr(0, text.size() - kPasteEnd.size()));
  }

  struct FileCloser {
    void operator()(std::FILE* file) const { static_cast<void>(std::fclose(file)); }
  };

  std::unique_ptr<std::FILE, FileCloser> own_output_;
  std::unique_ptr<History, void (*)(History*)> history_{history_init(), history_end};
  std::unique_ptr<EditLine, void (*)(EditLine*)> editor_{nullptr, el_end};
  std::array<struct sigaction, kEditingSignals.size()> replaced_{};
  std::string prompt_;
  std::string input_;
  wchar_t previous_key_ = 0;
  bool has_ended_ = false;
  std::exception_ptr failure_;
};

LineEditor::LineEditor() {
  const Utf8Locale locale;
  state_ = std::make_unique<State>();
}

LineEditor::~LineEditor() = default;

std::optional<std::string> LineEditor::read(const std::string& prompt) {
  const Utf8Locale locale;
  return state_->read(prompt);
}

void LineEditor::remember(const std::string& entry) {
  const Utf8Locale locale;
  state_->remember(entry);
}

}  // namespace strop::cli
