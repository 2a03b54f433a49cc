#include <fmt/chrono.h>

#include "serve/routes.h"

namespace strop::serve {
namespace {

// With the members of both OpenAI's and Anthropic's descriptions.
Report model_report(const Engine& engine, const ModelListing& listing) {
  return Report::record()
      .add("id", listing.name)
      .add("object", "model")
      .add("created", engine.started)
      .add("owned_by", "strop")
      .add("type", "model")
      .add("display_name", listing.name)
      .add("created_at", fmt::format("{:%FT%TZ}", fmt::gmtime(engine.started)))
      .add("lifecycle", "active")
      .add("kind", to_string(listing.kind));
}

}  // namespace

// It needs no key, so it names no model.
Reply health(Call& call) {
  CacheUsage total;
  int requests = 0;
  for (const ModelStatus& model : call.engine.catalog.status()) {
    const CacheUsage usage = model.cache.value_or(CacheUsage());
    requests += model.requests;
    total.running += usage.running;
    total.waiting += usage.waiting;
    total.prefixes += usage.prefixes;
    total.preemptions += usage.preemptions;
    total.bytes += usage.bytes;
    total.budget_bytes += usage.budget_bytes;
  }
  const Report cache = Report::record()
                           .add("running", total.running)
                           .add("waiting", total.waiting)
                           .add("prefixes", total.prefixes)
                           .add("preemptions", total.preemptions)
                           .add("bytes", total.bytes)
                           .add("budget_bytes", total.budget_bytes);
  return reply_with(Report::record().add("status", "ok").add("requests", requests).add("cache", cache));
}

Reply show_metrics(Call& call) {
  return {.content_type = "text/plain; version=0.0.4; charset=utf-8",
          .body = call.engine.metrics.text(call.engine.catalog.status())};
}

Reply list_models(Call& call) {
  Report models = Report::list();
  for (const ModelListing* listing : call.engine.catalog.listings()) models.push(model_report(call.engine, *listing));
  return reply_with(Report::record().add("object", "list").add("data", std::move(models)).add("has_more", false));
}

Reply describe_served_model(Call& call) {
  const std::string_view name = std::string_view(call.request.path).substr(std::string_view("/v1/models/").size());
  return reply_with(model_report(call.engine, call.engine.catalog.find(name, {})));
}

}  // namespace strop::serve
