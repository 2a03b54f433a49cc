#pragma once

#define STROP_INLINE [[gnu::always_inline]] inline

// Before a loop with a small constant count, so that the arrays that it indexes become registers. An emulated ISA
// defines this away.
#ifndef STROP_UNROLL
#define STROP_UNROLL _Pragma("GCC unroll 16")
#endif

// Makes the compiler hold a vector in a register at this point. Left alone, it regroups or merges chains of sums, and
// spills them. An emulated ISA has no such registers, and defines this away.
#ifndef STROP_PIN
#ifdef __aarch64__
#define STROP_PIN(vector) asm volatile("" : "+w"(vector))
#else
#define STROP_PIN(vector) asm volatile("" : "+v"(vector))
#endif
#endif

// Makes the compiler load through a pointer anew. Left alone, it lifts more loads out of a loop than it has registers.
#define STROP_FORGET(pointer) asm volatile("" : "+r"(pointer))

// Asks memory for a line on behalf of the second-level cache, which keeps more misses in flight than the first.
#define STROP_PREFETCH_FAR(address) __builtin_prefetch(address, 0, 2)
