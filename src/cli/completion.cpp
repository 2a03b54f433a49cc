#include <fmt/ranges.h>

#include <algorithm>
#include <memory>

#include "base/error.h"
#include "cli/commands.h"
#include "cli/output.h"

namespace strop::cli {
namespace {

constexpr const char* kListModels = "strop list --names 2>/dev/null";

// Such as "strop bench decode".
struct CommandPath {
  std::string words;
  const CommandOutline* outline;
};

void list_paths(const CommandOutline& outline, const std::string& words, std::vector<CommandPath>& paths) {
  paths.push_back({words, &outline});
  for (const CommandOutline& inner : outline.commands) list_paths(inner, words + " " + inner.name, paths);
}

// bash, zsh and fish all read this as the text itself.
std::string shell_word(std::string_view text) {
  std::string word = "'";
  for (const char c : text) word += c == '\'' || c == '\\' ? fmt::format("'\\{}'", c) : std::string(1, c);
  return word + "'";
}

// The help up to its first aside.
std::string_view gist(std::string_view help) { return help.substr(0, std::min(help.find("; "), help.find(" ("))); }

// A `case` that sets the variables `subcommands`, `flags`, `valued` and `models` for the command in `$at`.
std::string describe_in_case(std::span<const CommandPath> paths, bool with_help) {
  const auto entry = [&](const std::string& name, std::string_view help) {
    return with_help ? shell_word(fmt::format("{}:{}", name, gist(help))) : name;
  };
  std::string text = "    subcommands=() flags=() valued= models=\n    case $at in\n";
  for (const auto& [words, outline] : paths) {
    std::vector<std::string> commands;
    std::vector<std::string> options;
    std::vector<std::string> valued;
    for (const CommandOutline& inner : outline->commands) commands.push_back(entry(inner.name, inner.summary));
    for (const OptionOutline& option : outline->options) {
      for (const std::string& name : option.names) options.push_back(entry(name, option.help));
      if (option.takes_value) valued.insert(valued.end(), option.names.begin(), option.names.end());
    }
    text += fmt::format("      '{}') subcommands=({}) flags=({}) valued=' {} ' models={} ;;\n", words,
                        fmt::join(commands, " "), fmt::join(options, " "), fmt::join(valued, " "),
                        outline->takes_model ? "yes" : "");
  }
  return text + "    esac\n";
}

// bash splits a word such as owner/repo:Q4_K_M at the colon, and replaces only its last part.
std::string bash_script(std::span<const CommandPath> paths) {
  return fmt::format(R"sh(_strop() {{
  local at=strop subcommands flags valued models index name offered=()
  for ((index = 1; ; index++)); do
{}    [[ $index -lt $COMP_CWORD && " ${{subcommands[*]}} " == *" ${{COMP_WORDS[index]}} "* ]] || break
    at+=" ${{COMP_WORDS[index]}}"
  done
  local typed=${{COMP_LINE:0:COMP_POINT}}
  typed=${{typed##* }}
  COMPREPLY=()
  if [[ $valued == *" $3 "* ]]; then
    return
  elif [[ $typed == -* ]]; then
    offered=("${{flags[@]}}")
  elif [[ $models && $index == "$COMP_CWORD" && $typed != *[!A-Za-z0-9_./-]* ]]; then
    while IFS= read -r name; do offered+=("$name"); done < <({}; compgen -d -S / -- "$typed"; compgen -f -X '!*.gguf' -- "$typed")
  elif [[ $models && $typed == *:* ]]; then
    while IFS= read -r name; do offered+=("$name"); done < <({})
  else
    offered=("${{subcommands[@]}}")
  fi
  for name in "${{offered[@]}}"; do
    if [[ $name == "$typed"* ]]; then COMPREPLY+=("$(printf %q "${{name:${{#typed}}-${{#2}}}}")"); fi
  done
  if [[ ${{COMPREPLY[*]}} == */ ]]; then compopt -o nospace 2>/dev/null; fi
}}
complete -o default -F _strop strop
)sh",
                     describe_in_case(paths, false), kListModels, kListModels);
}

std::string zsh_script(std::span<const CommandPath> paths) {
  return fmt::format(R"sh(#compdef strop
_strop() {{
  local at=strop valued models index
  local -a subcommands flags
  for ((index = 2; ; index++)); do
{}    [[ $index -lt $CURRENT && " ${{(@)subcommands%%:*}} " == *" $words[index] "* ]] || break
    at+=" $words[index]"
  done
  if [[ $valued == *" $words[CURRENT-1] "* ]]; then
    _files
  elif [[ $PREFIX == -* ]]; then
    _describe option flags
  elif (($#subcommands)); then
    _describe command subcommands
  else
    if [[ -n $models && $index == "$CURRENT" ]]; then compadd -- ${{(f)"$({})"}}; fi
    _files
  fi
}}
if [[ $funcstack[1] == _strop ]]; then _strop "$@"; else compdef _strop strop; fi
)sh",
                     describe_in_case(paths, true), kListModels);
}

std::string fish_script(std::span<const CommandPath> paths) {
  std::string text = R"sh(function __strop_is_at
    string match -q -- $argv[1] (string join ' ' -- strop (commandline -opc)[2..-1] '')
end
complete -c strop -e
)sh";
  for (const auto& [words, outline] : paths) {
    const std::string right_after = fmt::format(R"(complete -c strop -n "__strop_is_at '{} '")", words);
    const std::string anywhere_after = fmt::format(R"(complete -c strop -n "__strop_is_at '{} *'")", words);
    for (const CommandOutline& inner : outline->commands)
      text += fmt::format("{} -f -a {} -d {}\n", right_after, inner.name, shell_word(gist(inner.summary)));
    if (outline->takes_model) text += fmt::format("{} -a '({})'\n", right_after, kListModels);
    for (const OptionOutline& option : outline->options) {
      text += outline->commands.empty() ? anywhere_after : right_after;
      for (const std::string& name : option.names)
        text += name.starts_with("--") ? " -l " + name.substr(2) : " -s " + name.substr(1);
      text += fmt::format("{} -d {}\n", option.takes_value ? " -r" : "", shell_word(gist(option.help)));
    }
  }
  return text;
}

void write_completion(const CommandOutline& root, const std::string& shell, bool json) {
  if (shell != "bash" && shell != "zsh" && shell != "fish")
    throw UsageError(fmt::format("SHELL must be bash, zsh or fish, found \"{}\"", shell));
  std::vector<CommandPath> paths;
  list_paths(root, root.name, paths);
  const std::string script = (shell == "bash" ? bash_script : shell == "zsh" ? zsh_script : fish_script)(paths);
  json ? write_report(Report::record().add("shell", shell).add("script", script), true) : write_output(script);
}

}  // namespace

void add_completion(Command& parent) {
  const auto shell = std::make_shared<std::string>();
  parent
      .command("completion", "Print a script that lets a shell complete commands, options and models",
               "strop completion bash",
               [parent, shell](bool json) { write_completion(parent.outline(), *shell, json); })
      .required("SHELL", *shell, "bash, zsh or fish");
}

}  // namespace strop::cli
