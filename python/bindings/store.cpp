#include "strop/store.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "base/digest.h"
#include "bindings.h"
#include "store/reader_state.h"

namespace strop::python {
namespace {

template <class T>
using StoreVector = nb::ndarray<const T, nb::ndim<1>, nb::c_contig, nb::device::cpu>;
/// Rows as bytes, with the name of their type.
using StoreValues = std::pair<nb::ndarray<const std::uint8_t, nb::ndim<2>, nb::c_contig, nb::device::cpu>, std::string>;
using NamedWidths = std::vector<std::pair<std::string, std::size_t>>;

template <class T>
std::span<const T> entries_of(const StoreVector<T>& array) {
  return {array.data(), array.size()};
}

template <class T, class Owner>
nb::object array_owning(Owner owner, T* data, std::size_t size) {
  const nb::capsule held(new Owner(std::move(owner)), [](void* p) noexcept { delete static_cast<Owner*>(p); });
  return nb::ndarray<nb::numpy, T>(data, {size}, held).cast();
}

template <class T>
nb::object array_of(std::vector<T> values) {
  T* data = values.data();
  const std::size_t size = values.size();
  return array_owning(std::move(values), data, size);
}

nb::object array_of(const std::shared_ptr<std::byte>& block, std::size_t bytes) {
  return array_owning(block, reinterpret_cast<std::uint8_t*>(block.get()), bytes);
}

template <class Work>
auto released(const Work& work) {
  const GilReleased guard;
  return work();
}

store::Progress signal_progress() {
  return [poll = signal_poll()](double) {
    if (poll) poll();
  };
}

struct StoreBatches {
  store::Batches batches;
  std::vector<std::size_t> row_bytes;
};

void bind_store_layout(nb::module_& module) {
  using store::Layout;
  nb::class_<Layout>(module, "StoreLayout")
      .def(nb::init<>())
      .def_prop_rw(
          "taps",
          [](const Layout& layout) {
            NamedWidths taps;
            for (const auto& [name, width] : layout.taps) taps.emplace_back(name, width);
            return taps;
          },
          [](Layout& layout, const NamedWidths& taps) {
            layout.taps.clear();
            for (const auto& [name, width] : taps) layout.taps.push_back({name, width});
          })
      .def_prop_rw(
          "dtype", [](const Layout& layout) { return store::dtype_name(layout.dtype); },
          [](Layout& layout, const std::string& name) { layout.dtype = store::parse_dtype(name); })
      .def_rw("settings", &Layout::settings)
      .def_rw("special_tokens", &Layout::special_tokens)
      .def_rw("shard_rows", &Layout::shard_rows)
      .def("set_part", [](Layout& layout, int index, int count) {
        layout.part = store::Part{index, count};
      });
}

void bind_store_writer(nb::module_& module) {
  using store::Writer;
  nb::class_<Writer>(module, "StoreWriter")
      .def("__init__",
           [](Writer* self, const nb::bytes& path, const store::Layout& layout, bool resume) {
             const std::string folder = string_of(path);
             const GilReleased guard;
             new (self) Writer(folder, layout, resume ? Writer::Mode::kResume : Writer::Mode::kCreate);
           })
      .def_prop_ro("resumed_rows", [](const Writer& writer) { return writer.resumed().rows; })
      .def_prop_ro("committed_rows", &Writer::committed_rows)
      .def_prop_ro("finished", &Writer::finished)
      .def("append",
           [](Writer& writer, const std::vector<StoreValues>& taps, const StoreVector<std::int32_t>& tokens,
              const StoreVector<std::int64_t>& documents, const StoreVector<std::int32_t>& positions) {
             store::Rows rows{
                 taps.at(0).first.shape(0), {}, entries_of(tokens), entries_of(documents), entries_of(positions)};
             for (const auto& [bytes, dtype] : taps) rows.taps.push_back({bytes.data(), store::parse_dtype(dtype)});
             released([&] { writer.append(rows, signal_poll()); });
           })
      .def("finish", &Writer::finish, WithoutGil())
      .def("abandon", &Writer::abandon, WithoutGil());
}

void bind_store_reader(nb::module_& module) {
  using store::Reader;
  nb::class_<Reader>(module, "StoreReader")
      .def(
          "__init__",
          [](Reader* self, const nb::bytes& path, std::optional<bool> resident) {
            const std::string folder = string_of(path);
            new (self) Reader(released([&] {
              Reader reader(folder, resident);
              reader.check_sizes();
              return reader;
            }));
          },
          nb::arg(), nb::arg().none())
      .def_prop_ro("layout", &Reader::layout)
      .def_prop_ro("rows", &Reader::rows)
      .def_prop_ro("finished", &Reader::finished)
      .def_prop_ro("digest",
                   [](const Reader& reader) {
                     Digest digest;
                     digest.add(reader.state().manifest.checksums);
                     return digest.value();
                   })
      .def("read",
           [](const Reader& reader, const std::string& name, const StoreVector<std::int64_t>& rows,
              const std::string& type) {
             const std::size_t tap = reader.find_tap(name);
             const store::Dtype dtype = store::parse_dtype(type);
             const std::size_t bytes = rows.size() * store::row_bytes(dtype, reader.layout().taps[tap].width);
             const auto block = reader.state().blocks->take(bytes);
             released([&] { reader.read(tap, entries_of(rows), dtype, {block.get(), bytes}, signal_poll()); });
             return array_of(block, bytes);
           })
      .def("labels",
           [](const Reader& reader, const StoreVector<std::int64_t>& rows) {
             store::Labels labels = released([&] { return reader.labels(entries_of(rows), signal_poll()); });
             return nb::make_tuple(array_of(std::move(labels.tokens)), array_of(std::move(labels.documents)),
                                   array_of(std::move(labels.positions)));
           })
      .def(
          "median_norm",
          [](const Reader& reader, const std::string& name) {
            return reader.median_norm(reader.find_tap(name), signal_poll());
          },
          WithoutGil())
      .def("rows_above_norm",
           [](const Reader& reader, const std::string& name, double limit) {
             return array_of(
                 released([&] { return reader.rows_above_norm(reader.find_tap(name), limit, signal_poll()); }));
           })
      .def(
          "require_intact", [](const Reader& reader) { store::require_intact(reader, signal_progress()); },
          WithoutGil())
      .def(
          "verify",
          [](const Reader& reader) {
            const std::vector<std::string> problems = reader.verify(signal_progress());
            if (!problems.empty()) throw Error(problems.front());
          },
          WithoutGil())
      .def(
          "export",
          [](const Reader& reader, const nb::bytes& path, int format, std::vector<std::string> taps,
             const std::string& type, std::optional<std::uint64_t> seed) {
            store::ExportOptions options{static_cast<store::ExportFormat>(format), std::move(taps)};
            if (!type.empty()) options.dtype = store::parse_dtype(type);
            options.seed = seed;
            const std::string output = string_of(path);
            return store::dtype_name(
                released([&] { return store::export_file(reader, output, options, signal_progress()); }));
          },
          nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg().none());
}

void bind_store_batches(nb::module_& module) {
  using store::BatchOptions;
  nb::class_<BatchOptions>(module, "BatchOptions")
      .def(nb::init<>())
      .def_rw("batch_size", &BatchOptions::batch_size)
      .def_rw("seed", &BatchOptions::seed, nb::arg().none())
      .def_rw("rank", &BatchOptions::rank)
      .def_rw("world_size", &BatchOptions::world_size)
      .def_rw("start", &BatchOptions::start)
      .def_rw("step", &BatchOptions::step)
      .def_rw("drop_last", &BatchOptions::drop_last)
      .def_rw("skip_tokens", &BatchOptions::skip_tokens)
      .def_rw("min_position", &BatchOptions::min_position)
      .def("set_skip_rows", [](BatchOptions& options, const StoreVector<std::int64_t>& rows) {
        options.skip_rows.assign(rows.data(), rows.data() + rows.size());
      });

  nb::class_<StoreBatches>(module, "StoreBatches")
      .def("__init__",
           [](StoreBatches* self, const store::Reader& reader, const std::vector<std::string>& names,
              const std::string& type, const BatchOptions& options) {
             const GilReleased guard;
             const store::Dtype dtype = store::parse_dtype(type);
             std::vector<std::size_t> taps;
             std::vector<std::size_t> row_bytes;
             for (const std::string& name : names) {
               taps.push_back(reader.find_tap(name));
               row_bytes.push_back(store::row_bytes(dtype, reader.layout().taps[taps.back()].width));
             }
             new (self) StoreBatches{{reader, taps, dtype, options, signal_poll()}, row_bytes};
           })
      .def_prop_ro("remaining", [](const StoreBatches& self) { return self.batches.remaining(); })
      .def("next", [](StoreBatches& self) -> nb::object {
        std::optional<store::Batch> batch = released([&] { return self.batches.next(signal_poll()); });
        if (!batch) return nb::none();
        nb::list values;
        for (std::size_t i = 0; i < self.row_bytes.size(); ++i) {
          values.append(array_of(batch->values[i], batch->rows.size() * self.row_bytes[i]));
        }
        return nb::make_tuple(values, array_of(std::move(batch->rows)));
      });
}

}  // namespace

void bind_store(nb::module_& module) {
  bind_store_layout(module);
  bind_store_writer(module);
  bind_store_reader(module);
  bind_store_batches(module);
  module.def("merge_stores", [](const std::vector<nb::bytes>& paths, const nb::bytes& path) {
    std::vector<std::filesystem::path> folders;
    folders.reserve(paths.size());
    for (const nb::bytes& folder : paths) folders.emplace_back(string_of(folder));
    const std::string output = string_of(path);
    released([&] { store::merge(folders, output, signal_progress()); });
  });
}

}  // namespace strop::python
