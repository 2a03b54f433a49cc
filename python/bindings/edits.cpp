#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>
#include <unistd.h>

#include <atomic>
#include <cstring>
#include <utility>

#include "bindings.h"
#include "strop/patch.h"

namespace strop::python {
namespace {

// The scheduler drops requests under its lock, where neither waiting for the GIL nor running a finaliser is safe. So
// the references that it lets go of are only listed, and Python releases them later.
struct Dropped {
  PyObject* object;
  Dropped* next;
};
std::atomic<Dropped*> dropped = nullptr;

int release_dropped(void* /*unused*/) {
  for (Dropped* next = dropped.exchange(nullptr); next != nullptr;) {
    const std::unique_ptr<Dropped> entry(std::exchange(next, next->next));
    Py_DECREF(entry->object);
  }
  return 0;
}

void drop_later(PyObject* object) {
  auto* entry = new Dropped{object, nullptr};
  Dropped* others = dropped;
  do entry->next = others;
  while (!dropped.compare_exchange_weak(others, entry));
  if (others == nullptr && Py_IsInitialized() != 0) Py_AddPendingCall(release_dropped, nullptr);
}

using Reference = std::shared_ptr<PyObject>;

// Ctrl-C is for the thread that it met, whichever request's function that was running. So it is no std::exception.
struct Raised {
  Reference exception;
};
struct FunctionFailed : std::exception, Raised {
  explicit FunctionFailed(const Raised& raised) : Raised(raised) {}
};

void restore_raised(const std::exception_ptr& thrown, void* /*unused*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Raised& raised) {
    PyErr_SetObject(PyExceptionInstance_Class(raised.exception.get()), raised.exception.get());
  }
}

template <class Element>
PyObject* copy_of(std::span<Element> elements) {
  return PyByteArray_FromStringAndSize(reinterpret_cast<const char*>(elements.data()),
                                       static_cast<Py_ssize_t>(elements.size_bytes()));
}

// Returns what the function raised, or null. It holds nothing with a destructor: see call_on_rows().
PyObject* call_with_gil(PyObject* function, const EditRows& rows) {
  PyObject* result = PyObject_CallFunction(function, "NNNN", copy_of(std::span(rows.tap)), copy_of(rows.positions),
                                           copy_of(rows.shape), copy_of(rows.values));
  if (result != nullptr) {
    std::memcpy(rows.values.data(), PyBytes_AsString(result), rows.values.size_bytes());
    Py_DECREF(result);
    return nullptr;
  }
  PyObject* type = nullptr;
  PyObject* exception = nullptr;
  PyObject* traceback = nullptr;
  PyErr_Fetch(&type, &exception, &traceback);
  PyErr_NormalizeException(&type, &exception, &traceback);
  if (traceback != nullptr) PyException_SetTraceback(exception, traceback);
  Py_XDECREF(type);
  Py_XDECREF(traceback);
  return exception;
}

void call_on_rows(PyObject* function, const EditRows& rows) {
  PyObject* exception = nullptr;
  bool is_interrupt = false;
  try {
    const PyGILState_STATE gil = PyGILState_Ensure();
    exception = call_with_gil(function, rows);
    is_interrupt = exception != nullptr && PyErr_GivenExceptionMatches(exception, PyExc_KeyboardInterrupt) != 0;
    PyGILState_Release(gil);
  } catch (...) {
    // As in ~GilReleased: an exiting interpreter is unwinding this thread.
    for (;;) ::pause();
  }
  if (exception == nullptr) return;
  const Raised raised{Reference(exception, drop_later)};
  if (is_interrupt) throw Raised(raised);
  throw FunctionFailed(raised);
}

using EditValue = nb::ndarray<const float, nb::c_contig, nb::device::cpu>;
using Indices = std::optional<std::vector<int>>;

}  // namespace

void bind_edits(nb::module_& module) {
  nb::register_exception_translator(restore_raised);
  nb::enum_<Edit::Kind>(module, "EditKind")
      .value("add", Edit::Kind::kAdd)
      .value("set", Edit::Kind::kSet)
      .value("scale", Edit::Kind::kScale);
  const nb::class_<Edit> edit(module, "Edit");

  module.def("value_edit", [](const std::string& tap, Edit::Kind kind, const EditValue& value, const Indices& positions,
                              const Indices& heads) {
    return Edit{.tap = tap,
                .kind = kind,
                .value = {value.data(), value.data() + value.size()},
                .shape = {value.shape_ptr(), value.shape_ptr() + value.ndim()},
                .positions = positions,
                .heads = heads};
  });
  module.def("function_edit", [](const std::string& tap, nb::callable function, const Indices& positions,
                                 const Indices& heads) {
    // Only the main thread runs pending calls, and it may be asleep for long.
    release_dropped(nullptr);
    const Reference held(function.release().ptr(), drop_later);
    return Edit{.tap = tap, .positions = positions, .heads = heads, .function = [held](const EditRows& rows) {
                  call_on_rows(held.get(), rows);
                }};
  });

  module.def("patch_sweep", [](const Model& model, const Ids& ids, const Ids& decoder_ids,
                               std::vector<std::vector<Edit>> variants, std::vector<int> positions, const Ids& tokens,
                               const nb::ndarray<float, nb::ndim<3>, nb::c_contig, nb::device::cpu>& out) {
    PatchSweep sweep{.variants = std::move(variants), .positions = std::move(positions)};
    sweep.tokens.assign(tokens.data(), tokens.data() + tokens.size());
    sweep.decoder_ids.assign(decoder_ids.data(), decoder_ids.data() + decoder_ids.size());
    const GilReleased released;
    patch_sweep(model, span_of(ids), sweep, {out.data(), out.size()}, signal_poll());
  });
}

}  // namespace strop::python
