#pragma once

#include <ctime>

#include "base/json.h"
#include "serve/catalog.h"
#include "serve/downloads.h"
#include "serve/exchange.h"
#include "serve/metrics.h"

namespace strop::serve {

/// What all requests share.
struct Engine {
  Engine(const Options& settings, const Poll& poll) : options(settings), catalog(settings, poll) {}

  const Options& options;
  const std::time_t started = std::time(nullptr);
  Catalog catalog;
  Downloads downloads;
  Metrics metrics;
  /// Held while a large request is parsed and checked, so that many of them take no more memory than one.
  std::mutex checking;
};

/// One request as its route sees it. It lives until the reply has been written, a stream's included.
class Call {
 public:
  Call(Engine& shared, const Request& asked, Tally& counts) : engine(shared), request(asked), tally(counts) {}

  /// Waits until no other large request is being checked. That lasts until admit().
  void check_alone() { checking_ = std::unique_lock(engine.checking); }
  /// The model that the request names, which stays in memory until the call ends. It may have to be loaded first.
  /// Throws Refusal unless there is one of these kinds.
  const ServedModel& use_model(std::string_view name, std::span<const ModelKind> kinds);
  /// A route calls it once the request is checked, before it runs that model. Throws Refusal if the queue is full.
  void admit();

  Engine& engine;
  const Request& request;
  Tally& tally;

 private:
  std::unique_lock<std::mutex> checking_;
  std::shared_ptr<const ServedModel> served_;
  std::optional<Admission::Place> place_;
};

/// Throws Refusal if a key is needed and neither the request's headers nor `field` hold it.
void authorize(const Options& options, const Request& request, std::string_view field = {});
/// The key in the request's Authorization header, or else in X-Api-Key; empty if there is none.
std::string_view key_of(const Request& request);

/// The request's body, which must be a JSON object.
Json parse_body(std::string_view body);

}  // namespace strop::serve
