#include "cuda/stand_in/guarded.h"

#include <sanitizer/asan_interface.h>
#include <sys/mman.h>
#include <unistd.h>

#include <new>

#include "base/arithmetic.h"

namespace strop::cuda::stand_in {
namespace {

constexpr std::size_t kGuardBytes = 1 << 20;
constexpr std::size_t kMarginBytes = 256;
constexpr int kPrivate = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;

std::byte unwritten_at(const std::byte* address) {
  return static_cast<std::byte>(kUnwritten >> reinterpret_cast<std::uintptr_t>(address) % 4 * 8);
}

// `end` is a multiple of 4.
[[gnu::no_sanitize_address]] bool is_unwritten(const std::byte* at, const std::byte* end) {
  bool same = true;
  for (; (end - at) % 4 != 0; ++at) same &= *at == unwritten_at(at);
  for (; at < end; at += 4) same &= *reinterpret_cast<const std::uint32_t*>(at) == kUnwritten;
  return same;
}

}  // namespace

[[gnu::no_sanitize_address]] void mark_unwritten(std::byte* data, std::size_t bytes) {
  std::byte* const end = data + bytes;
  for (; data < end && reinterpret_cast<std::uintptr_t>(data) % 4 != 0; ++data) *data = unwritten_at(data);
  for (; end - data >= 4; data += 4) *reinterpret_cast<std::uint32_t*>(data) = kUnwritten;
  for (; data < end; ++data) *data = unwritten_at(data);
}

Guarded::Guarded(std::size_t size, std::size_t alignment)
    : page_bytes_(round_up(round_up(size, alignment) + kMarginBytes, ::sysconf(_SC_PAGESIZE))), size_(size) {
  void* mapping = ::mmap(nullptr, page_bytes_ + 2 * kGuardBytes, PROT_NONE, kPrivate, -1, 0);
  if (mapping == MAP_FAILED) throw std::bad_alloc();
  pages_ = static_cast<std::byte*>(mapping) + kGuardBytes;
  if (::mprotect(pages_, page_bytes_, PROT_READ | PROT_WRITE) != 0) throw std::bad_alloc();
  data_ = pages_ + page_bytes_ - round_up(size, alignment);
  mark_margins();
  ASAN_POISON_MEMORY_REGION(pages_, data_ - pages_);
  ASAN_POISON_MEMORY_REGION(data_ + size, round_up(size, alignment) - size);
}

// The addresses stay reserved, so that a graph which still names them faults.
Guarded::~Guarded() { static_cast<void>(::mmap(pages_, page_bytes_, PROT_NONE, kPrivate | MAP_FIXED, -1, 0)); }

void Guarded::mark_margins() {
  mark_unwritten(pages_, data_ - pages_);
  mark_unwritten(data_ + size_, pages_ + page_bytes_ - data_ - size_);
}

bool Guarded::margins_intact() const {
  return is_unwritten(data_ - kMarginBytes, data_) && is_unwritten(data_ + size_, pages_ + page_bytes_);
}

}  // namespace strop::cuda::stand_in
