#include "cpu/kernels.h"

#include <cstdlib>
#include <string>
#include <vector>

#include "base/error.h"
#include "cpu/scalar/table.h"
#include "strop/runtime.h"
#ifdef STROP_X86_TABLES
#include <cpuid.h>

#include "cpu/avx2/table.h"
#include "cpu/avx512/table.h"
#include "cpu/avxvnni/table.h"
#endif
#ifdef STROP_ARM_TABLES
#include "base/platform.h"
#include "cpu/neon/table.h"
#endif

namespace strop::cpu {
namespace {

#ifdef STROP_X86_TABLES
bool has_avx2() {
  unsigned eax = 0;
  unsigned ebx = 0;
  unsigned ecx = 0;
  unsigned edx = 0;
  const bool f16c = __get_cpuid(1, &eax, &ebx, &ecx, &edx) != 0 && (ecx & bit_F16C) != 0;
  return f16c && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
}

// Clang's __builtin_cpu_supports does not know this one.
bool has_avxvnni() {
  constexpr unsigned kAvxVnni = 1U << 4;
  unsigned eax = 0;
  unsigned ebx = 0;
  unsigned ecx = 0;
  unsigned edx = 0;
  return has_avx2() && __get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx) != 0 && (eax & kAvxVnni) != 0;
}

bool has_avx512() {
  return has_avx2() && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
         __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl") &&
         __builtin_cpu_supports("avx512vnni");
}
#endif

const std::vector<const Kernels*>& supported_tables() {
  static const std::vector<const Kernels*> tables = [] {
    std::vector<const Kernels*> found{&scalar::table()};
#ifdef STROP_X86_TABLES
    if (has_avx2()) found.push_back(&avx2::table());
    if (has_avxvnni()) found.push_back(&avxvnni::table());
    if (has_avx512()) found.push_back(&avx512::table());
#endif
#ifdef STROP_ARM_TABLES
    if (platform::has_arm_dot_product()) found.push_back(&neon::table());
#endif
    return found;
  }();
  return tables;
}

const Kernels& choose_table() {
  const char* forced = std::getenv("STROP_ISA");
  if (forced == nullptr || *forced == '\0') return *supported_tables().back();
  std::string names;
  for (const Kernels* table : supported_tables()) {
    if (std::string_view(forced) == table->name) return *table;
    names += fmt::format("{}{}", names.empty() ? "" : ", ", table->name);
  }
  fail("STROP_ISA is \"{}\", but this CPU and build run only: {}. Change or unset it", forced, names);
}

}  // namespace

const Kernels& kernels() {
  static const Kernels& chosen = choose_table();
  return chosen;
}

const Kernels* supported_kernels(int index) {
  return static_cast<std::size_t>(index) < supported_tables().size() ? supported_tables()[index] : nullptr;
}

}  // namespace strop::cpu

const char* strop::isa() { return cpu::kernels().name; }
