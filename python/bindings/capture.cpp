#include "strop/capture.h"

#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <deque>

#include "bindings.h"

namespace strop::python {
namespace {

using TapArray = nb::ndarray<nb::numpy, float>;
using TapArrays = std::vector<std::pair<std::string, TapArray>>;
using Matrix = nb::ndarray<float, nb::ndim<2>, nb::c_contig, nb::device::cpu>;

std::vector<std::vector<TokenId>> id_lists(const std::vector<Ids>& arrays) {
  std::vector<std::vector<TokenId>> lists;
  lists.reserve(arrays.size());
  for (const Ids& ids : arrays) lists.emplace_back(ids.data(), ids.data() + ids.size());
  return lists;
}

TapArray array_of(TapValues& result) {
  auto* values = new std::vector<float>(std::move(result.values));
  const nb::capsule owner(values, [](void* held) noexcept { delete static_cast<std::vector<float>*>(held); });
  return result.heads != 0 ? TapArray(values->data(), {result.heads, result.rows, result.width}, owner)
                           : TapArray(values->data(), {result.rows, result.width}, owner);
}

std::vector<TapArrays> activation_arrays(const Model& model, const std::vector<Ids>& ids,
                                         const std::vector<std::string>& taps, const std::vector<Ids>& decoder_ids,
                                         const std::vector<std::vector<Edit>>& edits) {
  std::vector<std::vector<TapValues>> batch;
  {
    const GilReleased released;
    batch = activations_batch(model, id_lists(ids), taps, id_lists(decoder_ids), signal_poll(), edits);
  }
  std::vector<TapArrays> arrays(batch.size());
  for (std::size_t input = 0; input < batch.size(); ++input) {
    for (TapValues& result : batch[input]) arrays[input].emplace_back(result.name, array_of(result));
  }
  return arrays;
}

// It may be copied and dropped without the GIL.
std::shared_ptr<nb::object> held(const nb::object& object) {
  return {new nb::object(object), [](const nb::object* last) {
            const nb::gil_scoped_acquire gil;
            delete last;
          }};
}

// Text comes as str, a conversation as JSON in bytes, and ids as an array.
CaptureDocument document_from(nb::handle value) {
  if (nb::isinstance<nb::str>(value)) return {.text = nb::cast<std::string>(value)};
  if (nb::isinstance<nb::bytes>(value)) return {.chat_json = string_of(nb::borrow<nb::bytes>(value))};
  const Ids ids = nb::cast<Ids>(value);
  return {.ids = {ids.data(), ids.data() + ids.size()}};
}

// `batches` is an iterator of lists, since taking the GIL for each document would be slow beside a busy thread.
DocumentSource source_of(const nb::object& batches) {
  return [iterator = held(batches), ready = std::deque<CaptureDocument>()](CaptureDocument& document) mutable {
    while (ready.empty()) {
      const nb::gil_scoped_acquire gil;
      const nb::object batch = nb::steal(PyIter_Next(iterator->ptr()));
      if (PyErr_Occurred() != nullptr) throw nb::python_error();
      if (!batch.is_valid()) return false;
      for (const nb::handle value : batch) ready.push_back(document_from(value));
    }
    document = std::move(ready.front());
    ready.pop_front();
    return true;
  };
}

}  // namespace

void bind_capture(nb::module_& module) {
  module.def("tap_names", &tap_names);
  module.def("tap_heads", &tap_heads);
  module.def("activations", &activation_arrays);
  module.def("residual_width", &residual_width);
  module.def(
      "unembed",
      [](const Model& model, const Matrix& rows, const Matrix& out) {
        unembed(model, {rows.data(), rows.size()}, {out.data(), out.size()}, signal_poll());
      },
      WithoutGil());
  nb::class_<CaptureOptions>(module, "CaptureOptions")
      .def(nb::init<>())
      .def_rw("taps", &CaptureOptions::taps)
      .def_rw("dtype", &CaptureOptions::dtype)
      .def_rw("context", &CaptureOptions::context)
      .def_rw("format", &CaptureOptions::format)
      .def_rw("field", &CaptureOptions::field)
      .def_rw("source", &CaptureOptions::from)
      .def_rw("target", &CaptureOptions::to)
      .def_rw("skip_special", &CaptureOptions::skip_special)
      .def_rw("prepend_bos", &CaptureOptions::prepend_bos)
      .def_rw("part", &CaptureOptions::part)
      .def_rw("parts", &CaptureOptions::parts)
      .def_rw("edits", &CaptureOptions::edits)
      .def_rw("edits_name", &CaptureOptions::edits_name)
      .def_rw("shard_rows", &CaptureOptions::shard_rows)
      .def("set_output", [](CaptureOptions& options, const nb::bytes& path) { options.output = string_of(path); })
      .def("set_files",
           [](CaptureOptions& options, const std::vector<nb::bytes>& paths, const nb::callable& open_parquet) {
             for (const nb::bytes& path : paths) options.more_inputs.push_back(string_of(path));
             options.open_parquet = [open = held(open_parquet)](const std::string& path) {
               const nb::gil_scoped_acquire gil;
               return source_of((*open)(nb::bytes(path.data(), path.size())));
             };
           })
      .def("set_documents",
           [](CaptureOptions& options, const nb::object& batches) { options.documents = source_of(batches); });
  module.def("capture_loaded", [](const Model& model, const CaptureOptions& options) {
    const GilReleased released;
    capture(model, options, {}, signal_poll());
  });
  module.def("capture", [](const nb::bytes& path_or_name, const CaptureOptions& options, const nb::bytes& weights,
                           const std::string& kv, int threads, const std::string& device, bool graphs,
                           bool long_context, const std::string& revision, const nb::bytes& adapter) {
    const std::string name = string_of(path_or_name);
    const LoadOptions load{.weights = string_of(weights),
                           .kv = kv,
                           .device = device,
                           .threads = threads,
                           .graphs = graphs,
                           .long_context = long_context,
                           .revision = revision,
                           .adapter = string_of(adapter)};
    const GilReleased released;
    capture(name, options, load, {}, signal_poll());
  });
}

}  // namespace strop::python
