#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

namespace CLI {
class App;
}

namespace strop::cli {

/// Arguments that make no sense: exit status 2.
class UsageError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

struct OptionOutline {
  std::vector<std::string> names;  ///< with their dashes
  std::string help;
  bool takes_value = false;
};

/// What a command accepts.
struct CommandOutline {
  std::string name;
  std::string summary;
  std::vector<OptionOutline> options;
  bool takes_model = false;  ///< as its first argument
  std::vector<CommandOutline> commands;
};

/// Declares a command's arguments. It keeps CLI11, which is slow to compile, inside one source file.
/// `names` is like "-n,--max-tokens", or "MODEL" for a positional. Targets must live as long as the action.
class Command {
 public:
  explicit Command(CLI::App* app) : app_(app) {}

  /// A command that only holds others.
  Command group(const std::string& name, const std::string& summary, const std::string& example);
  /// Every command has `--json`, which its action receives.
  Command command(const std::string& name, const std::string& summary, const std::string& example,
                  std::function<void(bool json)> action);

  Command& required(const std::string& names, std::string& target, const std::string& help);
  Command& flag(const std::string& names, bool& target, const std::string& help);
  /// Sets its target to false.
  Command& negative_flag(const std::string& names, bool& target, const std::string& help);
  Command& option(const std::string& names, std::string& target, const std::string& help);
  Command& option(const std::string& names, std::optional<std::string>& target, const std::string& help);
  /// May be given several times.
  Command& option(const std::string& names, std::vector<std::string>& target, const std::string& help);
  /// Takes every value that follows it. The help calls each a `kind`.
  Command& files(const std::string& names, std::vector<std::string>& target, const std::string& help,
                 const char* kind = "FILE");
  Command& option(const std::string& names, double& target, const std::string& help);
  Command& option(const std::string& names, std::optional<double>& target, const std::string& help);
  Command& option(const std::string& names, int& target, int low, int high, const std::string& help);
  Command& option(const std::string& names, std::optional<int>& target, int low, int high, const std::string& help);
  Command& option(const std::string& names, std::optional<std::uint64_t>& target, const std::string& help);

  /// All that has been declared so far.
  CommandOutline outline() const;

 private:
  CLI::App* app_;
};

/// Parses the command line and runs the chosen action, or prints the help or the version. Throws UsageError.
void dispatch(int argc, const char* const* argv, const std::function<void(Command& root)>& declare);

}  // namespace strop::cli
