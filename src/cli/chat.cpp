#include "cli/chat.h"

#include <algorithm>
#include <limits>

#include "base/error.h"
#include "base/platform.h"
#include "chat/conversation.h"
#include "cli/answer.h"
#include "cli/line_editor.h"
#include "cli/output.h"
#include "cli/progress.h"
#include "cli/signals.h"
#include "generate/sampler.h"

namespace strop::cli {
namespace {

constexpr std::string_view kQuotes = R"(""")";

constexpr const char* kChatHelp[] = {
    "/set              Show the settings",
    "/set NAME VALUE   Change one, as in /set temperature 0.3",
    "/stats            Show the speed and the sizes of the last answer",
    "/clear            Forget the chat, but keep the settings",
    "/bye              End the chat, as Ctrl-D does",
    R"("""               Begin and end a message of several lines; Alt-Enter or a final \ adds one line)",
    "Ctrl-C            Stop the answer, or drop what you have typed",
    "Up, Ctrl-R        Recall or search earlier messages",
};

// Removes it from the text, with the spaces after it.
std::string take_word(std::string_view& text) {
  const std::string_view word = text.substr(0, text.find(' '));
  text.remove_prefix(std::min(text.find_first_not_of(' ', word.size()), text.size()));
  return std::string(word);
}

// A path such as /etc/hosts is a message, and so is a comment in code.
bool is_command(std::string_view line) {
  const std::string word = take_word(line);
  return word.size() > 1 && word[0] == '/' &&
         word.find_first_not_of("abcdefghijklmnopqrstuvwxyz?", 1) == std::string::npos;
}

template <class Number>
Number read_setting(std::string_view name, std::string_view text) {
  Number value{};
  const auto [end, error] = platform::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size())
    fail("{} must be a {}number, found \"{}\"", name, std::is_integral_v<Number> ? "whole " : "", text);
  return value;
}

void change_option(GenerateOptions& options, std::string_view name, std::string_view value) {
  if (name == "temperature") {
    options.temperature = read_setting<double>(name, value);
  } else if (name == "top-k") {
    options.top_k = read_setting<int>(name, value);
  } else if (name == "top-p") {
    options.top_p = read_setting<double>(name, value);
  } else if (name == "min-p") {
    options.min_p = read_setting<double>(name, value);
  } else if (name == "repetition-penalty") {
    options.repetition_penalty = read_setting<double>(name, value);
  } else if (name == "max-tokens") {
    options.max_tokens = read_setting<int>(name, value);
  } else if (name == "seed") {
    options.seed = read_setting<std::uint64_t>(name, value);
  } else {
    fail("there is no setting \"{}\". /set lists them", name);
  }
  check_options(options);
}

class TerminalChat {
 public:
  TerminalChat(const Model& model, const Chat& chat, ChatSettings settings)
      : model_(model), chat_(chat), settings_(std::move(settings)), conversation_(settings_.system) {}

  // False once the user has ended the chat.
  bool take_turn() {
    const std::optional<std::string> entry = read_entry();
    if (!entry) write_note("");
    if (!entry) return false;
    if (entry->find_first_not_of(" \t\n") == std::string::npos) return true;
    editor_.remember(*entry);
    if (entry->find('\n') == std::string::npos && is_command(*entry)) return obey(*entry);
    answer(is_quoted(*entry) ? unquoted(*entry) : *entry);
    return true;
  }

 private:
  static bool is_quoted(std::string_view entry) {
    return entry.size() >= 2 * kQuotes.size() && entry.starts_with(kQuotes) && entry.ends_with(kQuotes);
  }

  static std::string unquoted(std::string_view entry) {
    entry = entry.substr(kQuotes.size(), entry.size() - 2 * kQuotes.size());
    if (entry.starts_with('\n')) entry.remove_prefix(1);
    if (entry.ends_with('\n')) entry.remove_suffix(1);
    return std::string(entry);
  }

  std::optional<std::string> read_entry() {
    std::optional<std::string> entry = editor_.read("> ");
    if (!entry) return entry;
    // Pasted code may begin with a whole docstring.
    const bool opens_quotes = entry->starts_with(kQuotes) && entry->find(kQuotes, kQuotes.size()) == std::string::npos;
    while (opens_quotes ? !is_quoted(*entry) : entry->ends_with('\\')) {
      if (!opens_quotes) entry->pop_back();
      const std::optional<std::string> line = editor_.read(". ");
      if (!line) return std::nullopt;
      *entry += "\n" + *line;
    }
    return entry;
  }

  bool obey(std::string_view line) {
    const std::string command = take_word(line);
    if (command == "/bye" || command == "/exit" || command == "/quit") return false;
    if (command == "/help" || command == "/?") {
      std::ranges::for_each(kChatHelp, write_note);
    } else if (command == "/set") {
      line.empty() ? show_settings() : set(line);
    } else if (command == "/stats") {
      write_note(last_statistics_);
    } else if (command == "/clear") {
      conversation_.clear();
      write_note("The chat is forgotten.");
    } else {
      fail("there is no command {}. /help lists them. To send it as a message, put it between {}", command, kQuotes);
    }
    return true;
  }

  void show_settings() const {
    const GenerateOptions& options = settings_.generate;
    const auto show = [](std::string_view name, const auto& value) { write_note(fmt::format("{:20}{}", name, value)); };
    const bool is_unlimited = options.max_tokens == std::numeric_limits<int>::max();
    show("system", settings_.system.value_or("(none)"));
    show("temperature", options.temperature);
    show("top-k", options.top_k);
    show("top-p", options.top_p);
    show("min-p", options.min_p);
    show("repetition-penalty",
         options.repetition_penalty ? fmt::to_string(*options.repetition_penalty) : "(the model's)");
    show("max-tokens", is_unlimited ? "(no limit)" : std::to_string(options.max_tokens));
    show("seed", options.seed.value_or(0));
    show("stats", settings_.shows_statistics ? "on" : "off");
  }

  void set(std::string_view value) {
    std::string name = take_word(value);
    // Ollama's users type this word.
    if (name == "parameter") name = take_word(value);
    std::ranges::replace(name, '_', '-');
    value = value.substr(0, value.find_last_not_of(' ') + 1);
    if (name == "system") {
      settings_.system = value.empty() ? std::nullopt : std::optional(std::string(value));
      conversation_.set_system(settings_.system);
    } else if (name == "stats") {
      if (value != "on" && value != "off") fail("stats must be on or off, found \"{}\"", value);
      settings_.shows_statistics = value == "on";
    } else {
      GenerateOptions changed = settings_.generate;
      change_option(changed, name, value);
      settings_.generate = std::move(changed);
    }
    write_note(fmt::format("{} is now {}", name, value.empty() ? "(none)" : value));
  }

  std::vector<TokenId> prompt_without(std::size_t oldest_turns, const std::string& message) const {
    Conversation shorter = conversation_;
    shorter.drop_oldest(oldest_turns);
    return chat_.prompt(shorter.with(message), CaughtSignals::poll);
  }

  // Enough to leave a third of the context free, since every drop has the rest of the chat computed again.
  std::size_t count_turns_to_drop(const std::string& message) const {
    std::size_t too_few = 0;
    std::size_t enough = conversation_.turns();
    while (too_few + 1 < enough) {
      const std::size_t turns = (too_few + enough) / 2;
      (std::ssize(prompt_without(turns, message)) <= model_.context_length() / 3 * 2 ? enough : too_few) = turns;
    }
    return enough;
  }

  bool agrees(const std::string& question) {
    for (;;) {
      const std::optional<std::string> reply = editor_.read(question + " [Y/n] ");
      if (!reply || reply == "n" || reply == "N" || reply == "no") return false;
      if (reply->empty() || reply == "y" || reply == "Y" || reply == "yes") return true;
    }
  }

  std::vector<TokenId> prompt_with_room(const std::string& message) {
    constexpr int kShortAnswer = 256;
    const int context = model_.context_length();
    std::vector<TokenId> ids = prompt_without(0, message);
    if (std::ssize(ids) + std::min({settings_.generate.max_tokens, kShortAnswer, context / 4}) <= context) return ids;
    if (const auto alone = std::ssize(prompt_without(conversation_.turns(), message)); alone > context)
      fail("the message takes {} tokens, but the model's context holds {}. Shorten it", alone, context);
    if (conversation_.turns() == 0) return ids;
    const std::size_t turns = count_turns_to_drop(message);
    write_note(fmt::format("The chat has {} tokens, and the model's context holds {}.", ids.size(), context));
    if (agrees(fmt::format("Drop the oldest {} of its {} turns?", turns, conversation_.turns()))) {
      conversation_.drop_oldest(turns);
      return prompt_without(0, message);
    }
    if (std::ssize(ids) > context) fail("the message was not sent. Up recalls it, and /clear starts again");
    return ids;
  }

  void answer(const std::string& message) {
    const std::vector<TokenId> ids = prompt_with_room(message);
    Statistics statistics{.load_seconds = settings_.load_seconds, .prompt_tokens = ids.size()};
    ChatStream stream = chat_.stream(ids, settings_.generate);
    try {
      drain(stream, settings_.json ? Shown::kNothing : Shown::kText, settings_.loading, statistics);
      conclude(stream.result(), statistics);
    } catch (const Interrupted&) {
      write_note("");
      if (stream.result().text.empty()) return;
    }
    conversation_.add_turn(message, stream.result());
  }

  void conclude(const ChatReply& reply, const Statistics& statistics) {
    const AnswerSummary summary = summarize(model_, settings_.loading, settings_.generate, reply, statistics);
    settings_.json ? write_report(summary.record, true) : write_output("\n");
    last_statistics_ = summary.line;
    if (settings_.shows_statistics) write_note(summary.line);
    if (reply.finish_reason == FinishReason::kLength)
      write_note(fmt::format("(Cut off after {} tokens. /set max-tokens N allows more.)", reply.ids.size()));
    if (reply.finish_reason == FinishReason::kContext) write_note("(Cut off, because the model's context is full.)");
    write_note("");
  }

  const Model& model_;
  const Chat& chat_;
  ChatSettings settings_;
  Conversation conversation_;
  LineEditor editor_;
  std::string last_statistics_ = "There has been no answer yet.";
};

}  // namespace

void converse(const Model& model, const Chat& chat, ChatSettings settings) {
  TerminalChat terminal(model, chat, std::move(settings));
  const CaughtSignals signals{SIGINT};
  write_note("Send a message. /help lists the commands, and /bye or Ctrl-D ends the chat.");
  for (;;) {
    try {
      if (!terminal.take_turn()) return;
    } catch (const Interrupted&) {
      write_note(" (Ctrl-D ends the chat)");
    } catch (const Error& error) {
      write_note(std::string("strop: ") + error.what());
    }
  }
}

}  // namespace strop::cli
