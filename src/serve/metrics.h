#pragma once

#include <array>
#include <map>
#include <mutex>
#include <optional>
#include <span>
#include <string>

#include "base/system.h"
#include "serve/catalog.h"

namespace strop::serve {

/// What is logged and counted of one request. None of it is the client's text.
struct Tally {
  /// Later calls have no effect.
  void note_first_token() {
    if (!first_token_seconds) first_token_seconds = now_seconds() - started;
  }

  double started = now_seconds();
  std::string client;  ///< a numeric address
  std::string_view method = "-";
  std::string_view route = "-";
  int status = 0;
  std::string_view error;  ///< a Refusal's code, which may also come after status 200 in a stream
  std::string model;
  std::int64_t prompt_tokens = 0;
  std::int64_t cached_tokens = 0;
  std::int64_t output_tokens = 0;
  std::int64_t reasoning_tokens = 0;  ///< of the output
  std::optional<double> first_token_seconds;
  double seconds = 0;
};

/// Without a line end.
std::string log_line(const Tally& tally);

/// Totals since the start. All calls are thread-safe.
class Metrics {
 public:
  void add(const Tally& tally);
  /// In Prometheus's text format.
  std::string text(std::span<const ModelStatus> models) const;

 private:
  static constexpr std::array kBucketSeconds = {0.01, 0.025, 0.05, 0.1,  0.25, 0.5,  1.0,
                                                2.5,  5.0,   10.0, 30.0, 60.0, 300.0};

  struct Histogram {
    void add(double seconds);
    void write(std::string& out, std::string_view name, std::string_view labels) const;

    std::array<std::int64_t, kBucketSeconds.size()> at_most{};
    std::int64_t count = 0;
    double sum = 0;
  };
  struct ModelTotals {
    std::int64_t prompt_tokens = 0;
    std::int64_t cached_tokens = 0;
    std::int64_t output_tokens = 0;
    Histogram first_token;
    Histogram whole;
  };

  mutable std::mutex mutex_;
  std::map<std::string, std::int64_t> requests_;  ///< by their labels
  std::map<std::string, ModelTotals> models_;
};

}  // namespace strop::serve
