#pragma once

#define STROP_INLINE [[gnu::always_inline]] inline

// Before a loop with a small constant count, so that the arrays that it indexes become registers.
#define STROP_UNROLL _Pragma("GCC unroll 16")
