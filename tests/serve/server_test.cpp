#include "serve/server.h"

#include <arpa/inet.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <thread>

#include "base/error.h"
#include "base/json.h"
#include "base/thread_pool.h"
#include "serve/exchange.h"
#include "strop/chat.h"
#include "support/testing.h"

namespace strop::serve {
namespace {

class Descriptor {
 public:
  explicit Descriptor(int number) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  ~Descriptor() {
    if (number_ >= 0) ::close(number_);
  }

  int get() const { return number_; }

 private:
  int number_;
};

// The recorded Llama with a chat template, served on loopback by two threads of a pool.
class RunningServer {
 public:
  explicit RunningServer(Options options = {.port = 0}) {
    std::filesystem::copy(test_data("models/llama"), folder_.path());
    folder_.write("chat_template.jinja",
                  "{% macro turn(m) %}{{ m.role[0] }}:{{ m.content | trim }}{% endmacro %}"
                  "{% set ns = namespace(text='') %}{% for m in messages %}{% set ns.text = ns.text ~ turn(m) %}"
                  "{% endfor %}{{ ns.text }}{{ {'a': [1.5]} | tojson }}");
    model_ = std::make_unique<Model>(folder_.path().string(), LoadOptions{.threads = 2});
    options.models.insert(options.models.begin(), folder_.path().string());
    options.loading.threads = 2;
    server_.emplace(std::move(options));
    thread_ = std::jthread([this](const std::stop_token& stop) {
      const auto poll = [&] {
        if (stop.stop_requested()) throw ClientGone();
      };
      EXPECT_THROW(server_->run(poll), ClientGone);
    });
  }

  const Model& model() const { return *model_; }
  void stop() { thread_ = {}; }

  Descriptor open(std::string_view bytes) const {
    Descriptor socket(::socket(AF_INET, SOCK_STREAM, 0));
    const sockaddr_in address{
        .sin_family = AF_INET, .sin_port = htons(server_->port()), .sin_addr = {htonl(INADDR_LOOPBACK)}};
    EXPECT_EQ(::connect(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address), 0);
    EXPECT_EQ(::send(socket.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL), std::ssize(bytes));
    return socket;
  }

 private:
  TempFolder folder_;
  std::optional<Server> server_;
  std::unique_ptr<Model> model_;
  std::jthread thread_;
};

// Until the server closes the connection, or `enough` has come.
std::string receive(const Descriptor& socket, std::string_view enough = {}) {
  std::string text;
  std::array<char, 4096> bytes{};
  while (enough.empty() || text.find(enough) == std::string::npos) {
    const ssize_t size = ::recv(socket.get(), bytes.data(), bytes.size(), 0);
    if (size <= 0) break;
    text.append(bytes.data(), size);
  }
  return text;
}

std::string chat_request(std::string_view message, std::string_view options) {
  const std::string body = fmt::format(R"({{"messages":[{{"role":"user","content":"{}"}}],{}}})", message, options);
  return fmt::format("POST /v1/chat/completions HTTP/1.1\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{}",
                     body.size(), body);
}

constexpr std::string_view kLongStream = R"("stream":true,"n":128)";

void expect_own_answer(const RunningServer& served, int number) {
  const std::vector<ChatMessage> messages = {{"user", fmt::format("Question {}", number)}};
  const std::string options = fmt::format(R"("max_tokens":4,"logprobs":true,"seed":{})", number);
  const std::string reply = receive(served.open(chat_request(messages[0].content, options)));
  ASSERT_TRUE(reply.starts_with("HTTP/1.1 200")) << reply;
  const Tokenizer& tokenizer = served.model().tokenizer();
  const std::vector<TokenId> ids = ChatTemplate(tokenizer).encode(messages);
  const Generation expected = served.model().generate(ids, {.max_tokens = 4, .temperature = 1, .seed = number});
  const Json body = Json::parse(reply.substr(reply.find("\r\n\r\n")), "reply");
  EXPECT_EQ(body["choices"].at(0)["message"]["content"].string(), expected.text);
}

TEST(Serve, ConcurrentClientsGetTheirOwnAnswersAmongBadOnes) {
  const RunningServer served;
  const auto act = [&](int number) {
    const std::string stream = chat_request("Hi", kLongStream);
    if (number % 8 == 0) {
      served.open(stream.substr(0, number % stream.size()));
    } else if (number % 8 == 1) {
      EXPECT_TRUE(receive(served.open(stream), "data:").starts_with("HTTP/1.1 200"));
    } else if (number % 8 == 2) {
      served.open(chat_request("Hi", R"("n":128)"));
    } else if (number % 8 == 3) {
      EXPECT_TRUE(receive(served.open(chat_request("\"", ""))).starts_with("HTTP/1.1 400"));
      EXPECT_TRUE(receive(served.open("nonsense\r\n\r\n")).starts_with("HTTP/1.1 400"));
    } else {
      expect_own_answer(served, number);
    }
  };
  std::vector<std::jthread> clients(8);
  for (int client = 0; client < std::ssize(clients); ++client) {
    clients[client] = std::jthread([&, client] {
      for (int i = 0; i < 9; ++i) act(client * 9 + i);
    });
  }
}

TEST(Serve, ModelsThatDoNotFitTogetherTakeTurnsUnderLoad) {
  const TempFolder other;
  std::filesystem::copy(test_data("models/llama"), other.path());
  // Each model's share of this budget is half of all memory, which leaves no room for the other's weights.
  const RunningServer served({.models = {other.path().string()}, .loading = {.cache_mb = 1e12}, .port = 0});
  const std::string body = fmt::format(R"({{"model":"{}","prompt":"a","max_tokens":2}})", served_name(other.path()));
  const std::string request =
      fmt::format("POST /v1/completions HTTP/1.0\r\nContent-Length: {}\r\n\r\n{}", body.size(), body);
  std::vector<std::jthread> clients(4);
  for (std::jthread& client : clients) {
    client = std::jthread([&] {
      expect_own_answer(served, 1);
      served.open(request);
      EXPECT_TRUE(receive(served.open(request)).starts_with("HTTP/1.1 200"));
      expect_own_answer(served, 2);
    });
  }
  clients.clear();
  expect_own_answer(served, 3);
  const std::string metrics = receive(served.open("GET /metrics HTTP/1.0\r\n\r\n"));
  EXPECT_NE(metrics.find(fmt::format("strop_model_loaded{{model=\"{}\"}} 0", served_name(other.path()))),
            std::string::npos);
}

TEST(Serve, StoppingTellsTheClientsInProgress) {
  RunningServer served;
  const Descriptor idle = served.open("");
  const Descriptor streaming = served.open(chat_request("Hi", kLongStream));
  receive(streaming, "data:");
  const Descriptor waiting = served.open(chat_request("Hi", R"("n":128)"));
  while (receive(served.open("GET /health HTTP/1.0\r\n\r\n")).find(R"("requests":2)") == std::string::npos) {
  }
  served.stop();
  EXPECT_EQ(receive(idle), "");
  EXPECT_EQ(receive(streaming).find("[DONE]"), std::string::npos);
  EXPECT_TRUE(receive(waiting).starts_with("HTTP/1.1 503"));
}

TEST(Serve, ConnectionsBeyondTheLimitAreToldSo) {
  const RunningServer served({.port = 0, .max_connections = 2});
  const std::array held = {served.open(""), served.open("")};
  const std::string reply = receive(served.open(chat_request("Hi", kLongStream)));
  EXPECT_TRUE(reply.starts_with("HTTP/1.1 429")) << reply;
  EXPECT_NE(reply.find("too_many_connections"), std::string::npos);
}

TEST(Serve, WarnsOfOpenAccessWithoutAKey) {
  for (const char* address : {"127.0.0.1", "127.8.9.1", "::1", "::ffff:127.0.0.1"}) {
    EXPECT_FALSE(exposure_warning(address, {})) << address;
    EXPECT_TRUE(exposure_warning(address, {.origins = {"*"}})) << address;
  }
  for (const char* address : {"0.0.0.0", "::", "192.0.2.127", "::11", "::ffff:192.0.2.1"}) {
    EXPECT_NE(exposure_warning(address, {}).value_or("").find("--api-key"), std::string::npos) << address;
    EXPECT_FALSE(exposure_warning(address, {.api_key = "k"})) << address;
  }
}

// The data is plain, so that ThreadSanitizer sees any ordering that the pool fails to give.
TEST(ThreadPoolOrdering, PlainDataCrossesBarriersCallersAndFailures) {
  ThreadPool pool(3);
  const auto call = [&] {
    for (int round = 0; round < 30; ++round) {
      std::array<int, 3> written{};
      std::array<int, 3> seen{};
      pool.run([&](int thread) {
        written[thread] = round + thread;
        pool.barrier(thread);
        seen[thread] = written[(thread + 1) % 3];
      });
      EXPECT_EQ(seen, (std::array{round + 1, round + 2, round}));
      EXPECT_TRUE(fails_with([&] { pool.for_each(9, [&](std::size_t, int) { fail("round {}.", round); }); },
                             {fmt::format("round {}.", round)}));
      // Long enough for the workers to fall asleep.
      if (round % 10 == 0) std::this_thread::sleep_for(std::chrono::milliseconds(2));
    }
  };
  const std::jthread other(call);
  call();
}

}  // namespace
}  // namespace strop::serve
