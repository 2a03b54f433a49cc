#pragma once

namespace strop {

/// The release, such as "0.1.0".
const char* version();

/// The kernel table in use: the best that the CPU runs, unless the environment variable STROP_ISA names one.
const char* isa();

/// Sets the thread count of later work that names none. 0 restores the default: one thread for each physical core
/// that the affinity mask and the container's CPU quota allow.
void set_threads(int threads);

}  // namespace strop
