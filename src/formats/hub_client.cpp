#include "formats/hub_client.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstring>
#include <string_view>

#include "base/error.h"
#include "base/platform.h"

namespace strop {
namespace {

namespace fs = std::filesystem;

fs::path& client_folder() {
  static fs::path folder = platform::executable_path().parent_path();
  return folder;
}

std::string client_program() {
  const fs::path beside = client_folder() / "hf";
  std::error_code ignored;
  return fs::is_regular_file(beside, ignored) && ::access(beside.c_str(), X_OK) == 0 ? beside.string() : "hf";
}

// The client is told the cache outright, so that it cannot read the environment differently from us.
std::vector<std::string> client_environment(const fs::path& cache) {
  std::vector<std::string> variables = {"HF_HUB_CACHE=" + cache.string()};
  for (char** variable = platform::environment(); *variable != nullptr; ++variable) {
    if (!std::string_view(*variable).starts_with("HF_HUB_CACHE=")) variables.emplace_back(*variable);
  }
  return variables;
}

std::vector<char*> pointers_to(std::vector<std::string>& strings) {
  std::vector<char*> pointers(strings.size() + 1);
  for (std::size_t i = 0; i < strings.size(); ++i) pointers[i] = strings[i].data();
  return pointers;
}

std::atomic<int> running_children = 0;

// A process that is ended if its owner stops waiting for it.
class Child {
 public:
  Child() {
    if (!platform::open_pipe(pipe_)) fail("cannot start the `hf` client: {}", std::strerror(errno));
    ++running_children;
  }
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child() {
    if (id_ > 0 && ::kill(id_, SIGKILL) == 0) ::waitpid(id_, nullptr, 0);
    for (const int end : pipe_) ::close(end);
    --running_children;
  }

  // Returns 0 or an errno value. On a terminal the child draws its progress; elsewhere its stderr is kept for errors.
  int start(std::vector<std::string> arguments, std::vector<std::string> environment) {
    posix_spawn_file_actions_t actions;
    ::posix_spawn_file_actions_init(&actions);
    if (::isatty(STDERR_FILENO) == 0) ::posix_spawn_file_actions_adddup2(&actions, pipe_[1], STDERR_FILENO);
    ::posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    ::posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
    const int error = ::posix_spawnp(&id_, arguments[0].c_str(), &actions, nullptr, pointers_to(arguments).data(),
                                     pointers_to(environment).data());
    ::posix_spawn_file_actions_destroy(&actions);
    if (error != 0) id_ = 0;
    return error;
  }

  // Returns the status as waitpid gives it.
  int wait(const std::function<void()>& poll) {
    int status = 0;
    while (::waitpid(id_, &status, WNOHANG) == 0) {
      read_stderr(10);
      if (poll) poll();
    }
    id_ = 0;
    read_stderr(0);
    if (poll) poll();
    return status;
  }

  const std::string& stderr_tail() const { return stderr_tail_; }

 private:
  void read_stderr(int milliseconds) {
    constexpr std::size_t kKept = 8192;
    pollfd waiting{.fd = pipe_[0], .events = POLLIN};
    if (::poll(&waiting, 1, milliseconds) <= 0) return;
    std::string buffer(65536, '\0');  // a full pipe
    const ssize_t count = ::read(pipe_[0], buffer.data(), buffer.size());
    if (count > 0) stderr_tail_.append(buffer, 0, count);
    if (stderr_tail_.size() > kKept) stderr_tail_.erase(0, stderr_tail_.size() - kKept);
  }

  pid_t id_ = 0;
  std::array<int, 2> pipe_{};
  std::string stderr_tail_;
};

// The last line that speaks of an error, else the last line, without colours.
std::string cause_in(std::string_view output) {
  std::string line;
  std::string last;
  std::string last_error;
  bool in_colour_code = false;
  for (const char c : std::string(output) + '\n') {
    if (c == '\n' || c == '\r') {
      if (!line.empty()) last = line;
      if (line.find("Error") != std::string::npos) last_error = line;
      line.clear();
    } else if (c == '\x1B' || in_colour_code) {
      in_colour_code = c != 'm';
    } else if (c >= ' ' && c <= '~' && line.size() < 400) {
      line += c;
    }
  }
  return last_error.empty() ? last : last_error;
}

}  // namespace

bool is_hub_download_running() { return running_children > 0; }

void set_hub_client_folder(const fs::path& folder) { client_folder() = folder; }

std::optional<std::string> run_hub_download(const std::string& repository, const std::string& commit,
                                            const std::vector<std::string>& files, const fs::path& cache,
                                            const std::function<void()>& poll) {
  std::vector<std::string> arguments = {client_program(), "download", repository};
  arguments.insert(arguments.end(), files.begin(), files.end());
  if (!commit.empty()) arguments.push_back("--revision=" + commit);
  Child child;
  if (const int error = child.start(arguments, client_environment(cache)); error != 0) {
    return fmt::format("the `hf` client cannot be started ({}). Install it with `pip install '{}'`",
                       std::strerror(error), kHubClientRequirement);
  }
  const int status = child.wait(poll);
  if (WIFSIGNALED(status)) fail("{}: the download was interrupted. Run the command again to resume it", repository);
  if (WEXITSTATUS(status) == 0) return std::nullopt;
  const std::string cause = cause_in(child.stderr_tail());
  return fmt::format(
      "`hf download` failed ({}). Check the spelling and the network; a gated or private model needs `hf auth login`",
      cause.empty() ? fmt::format("exit status {}", WEXITSTATUS(status)) : cause);
}

}  // namespace strop
