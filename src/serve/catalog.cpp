#include "serve/catalog.h"

#include <strings.h>

#include <algorithm>

#include "base/error.h"
#include "base/free_memory.h"
#include "base/platform.h"
#include "base/system.h"
#include "generate/model_state.h"
#include "models/footprint.h"
#include "program/device_row.h"
#include "runtime/memory_fit.h"
#include "serve/exchange.h"

namespace strop::serve {
namespace {

constexpr double kMegabyte = 1e6;

bool sets_any(const TranslateOptions& options) {
  return !options.prefix.empty() || !options.from.empty() || !options.to.empty() || options.beams != 0 ||
         options.max_tokens != 0 || !options.split_sentences || !options.protect.empty() || !options.glossary.empty();
}

bool is_short_for(std::string_view wanted, std::string_view name) {
  const auto equals = [&](std::string_view part) {
    return part.size() == wanted.size() && ::strncasecmp(part.data(), wanted.data(), part.size()) == 0;
  };
  return equals(name) || equals(name.substr(name.find('/') + 1));
}

// Also finds a language that the server's options name and the model lacks.
void learn_languages(const Model& model, ModelListing& listing) {
  if (listing.kind != ModelKind::kTranslation) return;
  listing.known_languages = languages(model);
  // Without a target here, each request may bring its own.
  if (!listing.translation.to.empty()) translate(model, std::vector<std::string>(1), listing.translate_options());
}

}  // namespace

Catalog::Catalog(const Options& options, const Poll& poll) : options_(options), loading_(options.loading) {
  for (const std::string& source : options.models) {
    ModelListing& listing = entries_.emplace_back(source, options.max_queue).listing;
    listing.name = served_name(source);
    listing.translation = options.translation;
  }
  entries_.size() == 1 ? load_the_only_model(poll) : plan_memory(poll);
  const auto translates = [](const Entry& entry) { return entry.listing.kind == ModelKind::kTranslation; };
  if (sets_any(options.translation) && std::ranges::none_of(entries_, translates)) {
    fail(
        "{} is not a translation model, so --prefix, --from, --to, --beams, -n, --no-split, --protect and --glossary "
        "do not apply",
        entries_.front().listing.name);
  }
  load_first_models(poll);
}

// It needs no plan, and opening a quantised folder twice would verify its checksums twice.
void Catalog::load_the_only_model(const Poll& poll) {
  Entry& entry = entries_.front();
  const Model model(entry.source, loading_, poll);
  entry.listing.folder = model.state().folder.string();
  entry.listing.kind = kind_of(model.state().graph());
  install(entry, std::make_shared<ServedModel>(model, entry.listing));
}

void Catalog::plan_memory(const Poll& poll) {
  std::size_t largest = 0;
  for (Entry& entry : entries_) {
    const OpenedModel opened = open_model(entry.source, loading_, poll);
    require_memory_for(opened, loading_);
    entry.listing.folder = opened.checkpoint.folder().string();
    entry.listing.kind = kind_of(opened.graph);
    entry.bytes = footprint(opened.graph).packed_bytes;
    largest = std::max(largest, entry.bytes);
  }
  // Another device says itself when it is full.
  const bool is_on_host = device_row(loading_.device).uses_host_memory;
  const FreeMemory free = is_on_host ? free_memory() : FreeMemory();
  memory_bytes_ = free.bytes - free.swap;
  if (is_on_host && loading_.cache_mb == 0)
    loading_.cache_mb = static_cast<double>(std::max(memory_bytes_, largest + 2) - largest) / 2 / kMegabyte;
  loading_.cache_mb /= static_cast<double>(entries_.size());
  if (!is_on_host || !(loading_.cache_mb > 0)) return;
  const double share = std::min(loading_.cache_mb * kMegabyte, static_cast<double>(memory_bytes_) / 2);
  for (Entry& entry : entries_) entry.bytes += static_cast<std::size_t>(share);
}

// Translation models are loaded in any case, so that listing their languages, which needs no key, never loads one.
void Catalog::load_first_models(const Poll& poll) {
  for (Entry& entry : entries_) {
    if (entry.listing.kind == ModelKind::kTranslation)
      learn_languages(borrow(entry.listing, poll)->model, entry.listing);
  }
  for (Entry& entry : entries_) {
    if (&entry == &entries_.front() || has_room_for(entry)) borrow(entry.listing, poll);
  }
}

std::vector<const ModelListing*> Catalog::listings() const {
  std::vector<const ModelListing*> all;
  for (const Entry& entry : entries_) all.push_back(&entry.listing);
  return all;
}

const ModelListing& Catalog::find(std::string_view name, std::span<const ModelKind> kinds) const {
  const auto is_unfit = [&](const ModelListing* listing) {
    return !kinds.empty() && std::ranges::count(kinds, listing->kind) == 0;
  };
  std::vector<const ModelListing*> fit = listings();
  std::erase_if(fit, is_unfit);
  if (fit.empty()) {
    throw Refusal(404, "unknown_url",
                  fmt::format("the server has no {} model, which this route needs", to_string(kinds[0])));
  }
  std::vector<const ModelListing*> named = listings();
  const auto has_the_name = [&](const ModelListing* listing) { return listing->name == name; };
  const bool is_exact = std::ranges::any_of(named, has_the_name);
  std::erase_if(named, [&](const ModelListing* listing) {
    return is_exact ? !has_the_name(listing) : !is_short_for(name, listing->name);
  });
  if (named.size() == 1 && is_unfit(named[0])) {
    throw Refusal(400, "wrong_kind_of_model",
                  fmt::format("this route is for {} models, and {} is not one", to_string(kinds[0]), named[0]->name));
  }
  if (named.size() == 1) return *named[0];
  if (name.empty() || fit.size() == 1) return *fit[0];
  throw Refusal(404, "model_not_found",
                fmt::format("no single model is called \"{:.200}\". GET /v1/models lists the names", printable(name)));
}

Catalog::Entry& Catalog::entry_of(const ModelListing& listing) {
  return *std::ranges::find_if(entries_, [&](const Entry& entry) { return &entry.listing == &listing; });
}

std::shared_ptr<const ServedModel> Catalog::borrow(const ModelListing& listing, const Poll& poll) {
  Entry& entry = entry_of(listing);
  Lock lock(mutex_);
  entry.last_use = ++uses_;
  if (entry.served && !entry.is_leaving) return entry.served;
  const Admission::Place place(entry.admission);
  const auto waiter = waiters_.insert(waiters_.end(), {.entry = &entry});
  try {
    while (!waiter->granted && waiter != waiters_.begin()) pause(lock, poll);
    if (!waiter->granted) load(entry, lock, poll);
  } catch (...) {
    if (!lock.owns_lock()) lock.lock();
    leave_queue(waiter);
    throw;
  }
  std::shared_ptr<const ServedModel> served = entry.served;
  leave_queue(waiter);
  return served;
}

// Everyone who waits for a model that is in memory gets it now, before the next load can push it out.
void Catalog::leave_queue(std::list<Waiter>::iterator waiter) {
  const bool was_first = waiter == waiters_.begin();
  waiters_.erase(waiter);
  if (!was_first) return;
  for (Entry& entry : entries_) entry.is_leaving = false;
  for (Waiter& other : waiters_) other.granted = other.entry->served;
  changed_.notify_all();
}

void Catalog::pause(Lock& lock, const Poll& poll) {
  // g++ 12's ThreadSanitizer does not see a wait against the steady clock.
  changed_.wait_until(lock, std::chrono::system_clock::now() + std::chrono::milliseconds(20));
  if (poll) poll();
}

bool Catalog::has_room_for(const Entry& entry) const {
  std::size_t bytes = entry.bytes;
  for (const Entry& other : entries_) bytes += other.served && &other != &entry ? other.bytes : 0;
  return bytes <= memory_bytes_;
}

void Catalog::install(Entry& entry, std::shared_ptr<const ServedModel> served) {
  entry.admission.set_most_running(served->model.parallel());
  entry.served = std::move(served);
  ++entry.loads;
}

void Catalog::load(Entry& entry, Lock& lock, const Poll& poll) {
  while (!has_room_for(entry) && unload_one(lock, poll)) {
  }
  for (;;) {
    lock.unlock();
    try {
      const double start = now_seconds();
      auto served = std::make_shared<const ServedModel>(Model(entry.source, loading_, poll), entry.listing);
      note(fmt::format("loaded {} in {:.2f} s", entry.listing.name, now_seconds() - start));
      lock.lock();
      return install(entry, std::move(served));
    } catch (const Error& error) {
      // The plan knows neither what other programs have taken since, nor a GPU's memory.
      const bool lacks_memory = std::string_view(error.what()).find("out of memory") != std::string_view::npos;
      lock.lock();
      if (!lacks_memory || !unload_one(lock, poll)) throw;
    }
  }
}

// False if none is in memory.
bool Catalog::unload_one(Lock& lock, const Poll& poll) {
  const auto is_busy = [](const Entry& entry) { return entry.served.use_count() > 1; };
  const auto choose = [&] {
    return std::ranges::min_element(entries_, {}, [&](const Entry& entry) {
      return std::tuple(!entry.served, is_busy(entry), !entry.is_leaving, entry.last_use);
    });
  };
  auto leaving = choose();
  if (!leaving->served) return false;
  for (; is_busy(*leaving); leaving = choose()) {
    leaving->is_leaving = true;
    pause(lock, poll);
  }
  std::shared_ptr<const ServedModel> served = std::exchange(leaving->served, nullptr);
  lock.unlock();
  served.reset();
  platform::release_free_memory();
  note("unloaded " + leaving->listing.name);
  lock.lock();
  return true;
}

void Catalog::note(const std::string& line) const {
  if (options_.log) options_.log(printable(line));
}

std::vector<ModelStatus> Catalog::status() {
  const Lock lock(mutex_);
  std::vector<ModelStatus> all;
  for (const Entry& entry : entries_) {
    all.push_back({.listing = &entry.listing, .requests = entry.admission.size(), .loads = entry.loads});
    if (entry.served) all.back().cache = entry.served->model.cache_usage();
  }
  return all;
}

}  // namespace strop::serve
