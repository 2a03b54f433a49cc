#include "cli/command.h"

#include <fmt/format.h>

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <charconv>

#include "base/platform.h"
#include "cli/output.h"
#include "strop/runtime.h"

namespace strop::cli {
namespace {

// Values reach `store` as they were typed. CLI11's own conversions read 010 as octal and split "[a,b]" into two.
CLI::Option* add_value(CLI::App* app, const std::string& names, const std::string& type, const std::string& help,
                       const std::function<void(const std::string&)>& store) {
  const CLI::callback_t callback = [store](const CLI::results_t& values) {
    for (const std::string& value : values) store(value);
    return true;
  };
  return app->add_option(names, callback, help)->type_name(type);
}

template <class Number>
Number parse_number(const std::string& names, const std::string& text, std::string_view expected) {
  Number value{};
  const char* end = text.data() + text.size();
  const auto [stop, error] = platform::from_chars(text.data(), end, value);
  if (error != std::errc() || stop != end) {
    throw UsageError(fmt::format("{} must be {}, found \"{}\"", names.substr(names.find("--")), expected, text));
  }
  return value;
}

int parse_int(const std::string& names, const std::string& text, int low, int high) {
  const std::string expected = fmt::format("a whole number from {} to {}", low, high);
  const int value = parse_number<int>(names, text, expected);
  if (value < low || value > high) {
    throw UsageError(fmt::format("{} must be {}, found {}", names.substr(names.find("--")), expected, value));
  }
  return value;
}

CLI::App* add_subcommand(CLI::App* app, const std::string& name, const std::string& summary,
                         const std::string& example) {
  return app->add_subcommand(name, summary)->footer("Example:\n  " + example)->group("Commands");
}

// Left to itself, CLI11 answers a misspelt command with "a subcommand is required".
void demand_command(CLI::App* app) {
  app->require_subcommand(0, 1)->callback([app] {
    if (!app->get_subcommands().empty()) return;
    std::string names;
    for (const CLI::App* command : app->get_subcommands({})) names += (names.empty() ? "" : ", ") + command->get_name();
    throw UsageError("a command is needed, one of: " + names);
  });
}

// Such as "strop bench decode".
std::string chosen_command(const CLI::App& app) {
  const auto chosen = app.get_subcommands();
  return chosen.empty() ? app.get_name() : app.get_name() + " " + chosen_command(*chosen.front());
}

// The message for words that were left over after a prompt or a text; nothing if something else was left over.
std::optional<std::string> advice_to_quote(const CLI::App& app) {
  if (const auto chosen = app.get_subcommands(); !chosen.empty()) return advice_to_quote(*chosen.front());
  std::vector<std::string> words = app.remaining();
  std::erase(words, "--");
  if (words.empty() || words.front().starts_with('-')) return std::nullopt;
  for (const char* name : {"PROMPT", "TEXT"}) {
    const CLI::Option* option = app.get_option_no_throw(name);
    if (option == nullptr || option->results().empty()) continue;
    std::string text = option->results().front();
    for (const std::string& word : words) text += " " + word;
    return fmt::format("{} is one argument, so put it in quotes: \"{}\"", name, text);
  }
  return std::nullopt;
}

}  // namespace

Command Command::group(const std::string& name, const std::string& summary, const std::string& example) {
  CLI::App* app = add_subcommand(app_, name, summary, example);
  demand_command(app);
  return Command(app);
}

Command Command::command(const std::string& name, const std::string& summary, const std::string& example,
                         std::function<void(bool)> action) {
  CLI::App* app = add_subcommand(app_, name, summary, example);
  const CLI::Option* json = app->add_flag("--json")->description("Print the result as JSON")->disable_flag_override();
  app->callback([json, action = std::move(action)] { action(json->count() > 0); });
  return Command(app);
}

Command& Command::required(const std::string& names, std::string& target, const std::string& help) {
  add_value(app_, names, "", help, [&target](const std::string& text) { target = text; })->required();
  return *this;
}

Command& Command::flag(const std::string& names, bool& target, const std::string& help) {
  app_->add_flag_callback(
      names, [&target] { target = true; }, help);
  return *this;
}

Command& Command::negative_flag(const std::string& names, bool& target, const std::string& help) {
  app_->add_flag_callback(
      names, [&target] { target = false; }, help);
  return *this;
}

Command& Command::option(const std::string& names, std::string& target, const std::string& help) {
  add_value(app_, names, "TEXT", help, [&target](const std::string& text) { target = text; })->default_str(target);
  return *this;
}

Command& Command::option(const std::string& names, std::optional<std::string>& target, const std::string& help) {
  add_value(app_, names, names.starts_with('-') ? "TEXT" : "", help,
            [&target](const std::string& text) { target = text; });
  return *this;
}

Command& Command::option(const std::string& names, std::vector<std::string>& target, const std::string& help) {
  add_value(app_, names, "TEXT", help, [&target](const std::string& text) {
    target.push_back(text);
  })->multi_option_policy(CLI::MultiOptionPolicy::TakeAll);
  return *this;
}

Command& Command::files(const std::string& names, std::vector<std::string>& target, const std::string& help,
                        const char* kind) {
  add_value(app_, names, kind, help, [&target](const std::string& text) { target.push_back(text); })
      ->expected(1, -1)
      ->allow_extra_args();
  return *this;
}

Command& Command::option(const std::string& names, double& target, const std::string& help) {
  add_value(app_, names, "X", help, [&target, names](const std::string& text) {
    target = parse_number<double>(names, text, "a number such as 0.5");
  })->default_str(fmt::format("{}", target));
  return *this;
}

Command& Command::option(const std::string& names, std::optional<double>& target, const std::string& help) {
  add_value(app_, names, "X", help, [&target, names](const std::string& text) {
    target = parse_number<double>(names, text, "a number such as 0.5");
  });
  return *this;
}

Command& Command::option(const std::string& names, int& target, int low, int high, const std::string& help) {
  add_value(app_, names, "N", help, [&target, names, low, high](const std::string& text) {
    target = parse_int(names, text, low, high);
  })->default_str(std::to_string(target));
  return *this;
}

Command& Command::option(const std::string& names, std::optional<int>& target, int low, int high,
                         const std::string& help) {
  add_value(app_, names, "N", help,
            [&target, names, low, high](const std::string& text) { target = parse_int(names, text, low, high); });
  return *this;
}

Command& Command::option(const std::string& names, std::optional<std::uint64_t>& target, const std::string& help) {
  add_value(app_, names, "N", help, [&target, names](const std::string& text) {
    target = parse_number<std::uint64_t>(names, text, "a whole number from 0 to 2^64 - 1");
  });
  return *this;
}

CommandOutline Command::outline() const {
  CommandOutline result{.name = app_->get_name(), .summary = app_->get_description()};
  for (const CLI::Option* option : app_->get_options()) {
    result.takes_model = result.takes_model || option->get_name() == "MODEL";
    OptionOutline entry{.help = option->get_description(), .takes_value = option->get_expected_min() > 0};
    for (const std::string& name : option->get_snames()) entry.names.push_back("-" + name);
    for (const std::string& name : option->get_lnames()) entry.names.push_back("--" + name);
    if (!entry.names.empty()) result.options.push_back(std::move(entry));
  }
  for (CLI::App* command : app_->get_subcommands({})) result.commands.push_back(Command(command).outline());
  return result;
}

void dispatch(int argc, const char* const* argv, const std::function<void(Command&)>& declare) {
  CLI::App app("Runs transformer checkpoints as they come from the Hugging Face hub.", "strop");
  app.footer("Example:\n  strop run openai-community/gpt2 \"The capital of France is\"");
  app.set_version_flag("--version", fmt::format("strop {}", version()), "Print the version and exit");
  app.get_formatter()->label("SUBCOMMAND", "COMMAND");
  app.get_formatter()->column_width(32);
  demand_command(&app);
  Command root(&app);
  declare(root);
  const auto with_remedy = [&](const std::exception& error) {
    return UsageError(fmt::format("{}. See `{} --help`", error.what(), chosen_command(app)));
  };
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {
    std::ostringstream text;
    app.exit(request, text, text);
    write_output(text.str());
  } catch (const CLI::ExtrasError& error) {
    throw with_remedy(UsageError(advice_to_quote(app).value_or(error.what())));
  } catch (const CLI::ParseError& error) {
    throw with_remedy(error);
  } catch (const UsageError& error) {
    throw with_remedy(error);
  }
}

}  // namespace strop::cli
