#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <span>
#include <string>

#include "strop/model.h"

// The package's Python layer checks and converts arguments, so the bindings take exact types only.

namespace strop::python {

namespace nb = nanobind;

using Ids = nb::ndarray<const TokenId, nb::ndim<1>, nb::c_contig, nb::device::cpu>;

/// Unlike nanobind's guard, this survives the interpreter's exit while a daemon thread is inside a call.
class GilReleased {
 public:
  GilReleased() = default;
  GilReleased(const GilReleased&) = delete;
  GilReleased& operator=(const GilReleased&) = delete;
  ~GilReleased();

 private:
  PyThreadState* thread_ = PyEval_SaveThread();
};
using WithoutGil = nb::call_guard<GilReleased>;

inline std::span<const TokenId> span_of(const Ids& ids) { return {ids.data(), ids.size()}; }
inline std::string string_of(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }

/// Runs Python's signal handlers, and throws what they raise. For work that has released the GIL.
Poll signal_poll();

void bind_capture(nb::module_& module);
void bind_chat(nb::module_& module);
void bind_edits(nb::module_& module);
void bind_embed(nb::module_& module);
void bind_lens(nb::module_& module);
void bind_matmul(nb::module_& module);
void bind_model(nb::module_& module);
void bind_sparse(nb::module_& module);
void bind_store(nb::module_& module);
void bind_tokenizer(nb::module_& module);
void bind_translate(nb::module_& module);
void bind_translate_document(nb::module_& module);

}  // namespace strop::python
