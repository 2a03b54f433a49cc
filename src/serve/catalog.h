#pragma once

#include <condition_variable>
#include <deque>
#include <list>
#include <mutex>

#include "serve/admission.h"
#include "serve/served_model.h"
#include "serve/server.h"

namespace strop::serve {

inline constexpr ModelKind kGenerators[] = {ModelKind::kText, ModelKind::kTranslation};
inline constexpr ModelKind kTranslators[] = {ModelKind::kTranslation};
inline constexpr ModelKind kEmbedders[] = {ModelKind::kEmbedding};
inline constexpr ModelKind kRerankers[] = {ModelKind::kReranking};

struct ModelStatus {
  const ModelListing* listing;
  std::optional<CacheUsage> cache;  ///< none unless it is in memory
  int requests = 0;
  int loads = 0;
};

/// The server's models. As many stay in memory as fit, and the one unused for longest gives way to one that is asked
/// for. All calls are thread-safe.
class Catalog {
 public:
  /// Checks every model, and loads those that fit together. It refers to the options.
  Catalog(const Options& options, const Poll& poll);

  std::vector<const ModelListing*> listings() const;
  /// By its name, or by the part after the owner's. Any name will do if only one model is of these kinds, since many
  /// clients cannot change theirs. No name means the first. No kinds means any. Throws Refusal.
  const ModelListing& find(std::string_view name, std::span<const ModelKind> kinds) const;
  /// It stays in memory while the pointer is held. Waits, in order of arrival, if it has to be loaded.
  std::shared_ptr<const ServedModel> borrow(const ModelListing& listing, const Poll& poll);
  Admission& admission(const ModelListing& listing) { return entry_of(listing).admission; }
  std::vector<ModelStatus> status();

 private:
  struct Entry {
    Entry(std::string path_or_name, int most_waiting) : source(std::move(path_or_name)), admission(most_waiting) {}

    std::string source;
    ModelListing listing;
    Admission admission;
    std::size_t bytes = 0;  ///< of its weights and its share of the KV caches' budget
    std::shared_ptr<const ServedModel> served;
    bool is_leaving = false;  ///< it takes no new request, and is unloaded when the last one ends
    std::uint64_t last_use = 0;
    int loads = 0;
  };
  struct Waiter {
    Entry* entry;
    std::shared_ptr<const ServedModel> granted;
  };
  using Lock = std::unique_lock<std::mutex>;

  void load_the_only_model(const Poll& poll);
  void plan_memory(const Poll& poll);
  void load_first_models(const Poll& poll);
  Entry& entry_of(const ModelListing& listing);
  bool has_room_for(const Entry& entry) const;
  void install(Entry& entry, std::shared_ptr<const ServedModel> served);
  void load(Entry& entry, Lock& lock, const Poll& poll);
  bool unload_one(Lock& lock, const Poll& poll);
  void pause(Lock& lock, const Poll& poll);
  void leave_queue(std::list<Waiter>::iterator waiter);
  void note(const std::string& line) const;

  const Options& options_;
  LoadOptions loading_;
  std::size_t memory_bytes_ = 0;
  std::deque<Entry> entries_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::list<Waiter> waiters_;  ///< only the first loads and unloads
  std::uint64_t uses_ = 0;
};

}  // namespace strop::serve
