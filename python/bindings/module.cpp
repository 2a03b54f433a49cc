#include <unistd.h>

#include <chrono>
#include <cstring>
#include <filesystem>

#include "bindings.h"
#include "formats/hub_client.h"
#include "strop/runtime.h"

namespace strop::python {
namespace {

// A message may quote a path or a piece of a damaged file that is not UTF-8.
void raise_as(PyObject* type, const char* message) {
  const auto size = static_cast<Py_ssize_t>(std::strlen(message));
  const nb::object text = nb::steal(PyUnicode_DecodeUTF8(message, size, "backslashreplace"));
  if (text.is_valid()) PyErr_SetObject(type, text.ptr());
}

void bind_error(nb::module_& module) {
  // Never freed: the translator may run for as long as the interpreter does.
  PyObject* type =
      PyErr_NewExceptionWithDoc("strop.Error", "Bad input or a failed check.", PyExc_RuntimeError, nullptr);
  if (type == nullptr) throw nb::python_error();
  module.attr("Error") = nb::handle(type);
  nb::register_exception_translator(
      [](const std::exception_ptr& thrown, void* error_type) {
        try {
          std::rethrow_exception(thrown);
        } catch (const Error& error) {
          raise_as(static_cast<PyObject*>(error_type), error.what());
        }
      },
      type);
}

}  // namespace

GilReleased::~GilReleased() {
  try {
    PyEval_RestoreThread(thread_);
  } catch (...) {
    // An exiting interpreter ends this thread by unwinding it, which a destructor would turn into an abort.
    for (;;) ::pause();
  }
}

Poll signal_poll() {
  // Python runs signal handlers on the main thread only.
  if (::gettid() != ::getpid()) return {};
  using Clock = std::chrono::steady_clock;
  // Taking the GIL from a busy thread costs 5 ms, which is more than a small model's step.
  static constexpr std::chrono::milliseconds kInterval(50);
  return [due = Clock::now() + kInterval]() mutable {
    if (Clock::now() < due) return;
    const nb::gil_scoped_acquire gil;
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
    due = Clock::now() + kInterval;
  };
}

}  // namespace strop::python

NB_MODULE(_core, module) {
  using namespace strop::python;
  // A model that a daemon thread or a traceback still holds at exit is no leak.
  nb::set_leak_warnings(false);
  bind_error(module);
  module.def("version", &strop::version);
  module.def("isa", &strop::isa);
  module.def("set_threads", &strop::set_threads);
  module.def("set_hub_client_folder", [](const nb::bytes& folder) { strop::set_hub_client_folder(string_of(folder)); });
  bind_tokenizer(module);
  bind_edits(module);
  bind_model(module);
  bind_chat(module);
  bind_translate(module);
  bind_translate_document(module);
  bind_embed(module);
  bind_lens(module);
  bind_capture(module);
  bind_sparse(module);
  bind_store(module);
  bind_matmul(module);
}
