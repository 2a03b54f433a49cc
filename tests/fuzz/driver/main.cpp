// libFuzzer's entry points. scripts/fuzz sets the variables that they read.
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "fuzz/driver/mutator.h"
#include "fuzz/trial.h"
#include "strop/runtime.h"

namespace {

const char* required_variable(const char* name) {
  if (const char* value = std::getenv(name)) return value;
  std::fprintf(stderr, "%s is not set. Use scripts/fuzz\n", name);
  std::exit(2);
}

struct Setup {
  const strop::fuzz::Target* target = strop::fuzz::find_target(required_variable("STROP_FUZZ_TARGET"));
  std::filesystem::path scratch = required_variable("STROP_FUZZ_SCRATCH");
  strop::fuzz::Mutator mutator{required_variable("STROP_FUZZ_WORDS")};
  bool shows_errors = std::getenv("STROP_FUZZ_VERBOSE") != nullptr;
};
Setup* setup;

std::string_view as_text(const std::uint8_t* data, std::size_t size) {
  return {reinterpret_cast<const char*>(data), size};
}

std::size_t store(const strop::fuzz::Bundle& bundle, std::uint8_t* out, std::size_t capacity) {
  const std::string text = bundle.text();
  if (text.size() > capacity) return 0;
  std::memcpy(out, text.data(), text.size());
  return text.size();
}

}  // namespace

extern "C" {

[[gnu::visibility("default")]] int LLVMFuzzerInitialize(int* /*argc*/, char*** /*argv*/) {
  setup = new Setup;
  if (setup->target == nullptr) {
    std::fputs("There is no such target\n", stderr);
    std::exit(2);
  }
  strop::set_threads(1);
  return 0;
}

int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const auto error = setup->target->run(as_text(data, size), STROP_TEST_DATA, setup->scratch / "trial");
  if (setup->shows_errors) std::fprintf(stderr, "outcome: %s\n", error.value_or("accepted").c_str());
  return 0;
}

[[gnu::visibility("default")]] std::size_t LLVMFuzzerCustomMutator(std::uint8_t* data, std::size_t size,
                                                                   std::size_t capacity, unsigned seed) {
  strop::fuzz::Bundle bundle = strop::fuzz::Bundle::parse(as_text(data, size));
  setup->mutator.mutate(bundle, seed);
  return store(bundle, data, capacity);
}

[[gnu::visibility("default")]] std::size_t LLVMFuzzerCustomCrossOver(const std::uint8_t* data, std::size_t size,
                                                                     const std::uint8_t* other, std::size_t other_size,
                                                                     std::uint8_t* out, std::size_t capacity,
                                                                     unsigned seed) {
  strop::fuzz::Bundle bundle = strop::fuzz::Bundle::parse(as_text(data, size));
  setup->mutator.cross(bundle, strop::fuzz::Bundle::parse(as_text(other, other_size)), seed);
  return store(bundle, out, capacity);
}
}
