#include "strop/sparse.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"
#include "sparse/weights.h"

namespace strop::python {
namespace {

using sparse::Geometry;
using sparse::Neighbors;
using sparse::Weights;

template <class... Traits>
using Dense = nb::ndarray<nb::c_contig, nb::device::cpu, Traits...>;
using Coords = Dense<const std::int32_t, nb::ndim<2>>;

// NumPy has no bfloat16, so the Python layer passes its bits as uint16.
sparse::Dtype dtype_of(nb::dlpack::dtype dtype) {
  if (dtype == nb::dtype<float>()) return sparse::Dtype::kF32;
  if (dtype == nb::dtype<std::uint16_t>()) return sparse::Dtype::kBF16;
  if (dtype.code == nb::dtype<float>().code && dtype.bits == 16) return sparse::Dtype::kF16;
  throw nb::type_error("expected float32, float16 or uint16");
}

nb::object bfloat16_bits(nb::handle value) {
  nb::ndarray<nb::device::cpu> array;
  if (!nb::try_cast(value, array, false)) return nb::none();
  if (array.dtype().code != static_cast<std::uint8_t>(nb::dlpack::dtype_code::Bfloat)) return nb::none();
  const std::vector<std::size_t> shape(array.shape_ptr(), array.shape_ptr() + array.ndim());
  // The imported array, not `value`, is what keeps the memory alive.
  const nb::capsule owner(new auto(array), [](void* held) noexcept { delete static_cast<decltype(array)*>(held); });
  return nb::ndarray<nb::numpy, std::uint16_t>(array.data(), shape.size(), shape.data(), owner, array.stride_ptr())
      .cast();
}

void bind_neighbors(nb::module_& module) {
  nb::class_<Geometry>(module, "Geometry")
      .def(nb::init<>())
      .def_rw("kernel_size", &Geometry::kernel_size)
      .def_rw("dilation", &Geometry::dilation)
      .def_rw("stride", &Geometry::stride)
      .def_rw("padding", &Geometry::padding)
      .def_rw("spatial_shape", &Geometry::spatial_shape)
      .def_rw("batch_size", &Geometry::batch_size)
      .def_rw("allow_duplicates", &Geometry::allow_duplicates);

  nb::class_<Neighbors>(module, "Neighbors")
      .def("__init__",
           [](Neighbors* self, const Coords& coords, const Geometry& geometry, bool strided) {
             const GilReleased released;
             const auto make = strided ? Neighbors::strided : Neighbors::submanifold;
             new (self) Neighbors(make({coords.data(), coords.size()}, geometry, signal_poll()));
           })
      .def("inverse", &Neighbors::inverse)
      .def_prop_ro("output_rows", &Neighbors::output_rows)
      .def_prop_ro("pairs", &Neighbors::pairs)
      .def_prop_ro("bytes", &Neighbors::bytes)
      .def_prop_ro("duplicates", &Neighbors::duplicates)
      .def_prop_ro("strided_shape", &Neighbors::strided_shape)
      .def_prop_ro("strided_coords", [](const Neighbors& self) {
        const std::span<const std::int32_t> coords = self.strided_coords();
        return nb::ndarray<nb::numpy, const std::int32_t>(coords.data(), {coords.size()});
      });
}

}  // namespace

void bind_sparse(nb::module_& module) {
  bind_neighbors(module);
  nb::class_<Weights>(module, "SparseWeights")
      .def("__init__",
           [](Weights* self, const Dense<nb::ro>& values) {
             const sparse::Dtype dtype = dtype_of(values.dtype());
             const GilReleased released;
             new (self) Weights(values.data(), dtype, {values.shape_ptr(), values.shape_ptr() + values.ndim()});
           })
      .def_prop_ro("shape", &Weights::shape);

  module.def("sparse_conv", [](const Dense<nb::ro, nb::ndim<2>>& input, const Neighbors& neighbors,
                               const Weights& weights, const Dense<const float, nb::ndim<1>>& bias,
                               const Dense<nb::ndim<2>>& output, std::string_view device) {
    const sparse::Features<const void> from{input.data(), input.shape(0), input.shape(1), dtype_of(input.dtype())};
    const sparse::Features<void> to{output.data(), output.shape(0), output.shape(1), dtype_of(output.dtype())};
    const GilReleased released;
    sparse::conv(from, neighbors, weights, {bias.data(), bias.size()}, to, signal_poll(), parse_device(device));
  });
  module.def("fingerprint", [](const Dense<nb::ro>& values) {
    const GilReleased released;
    return sparse::fingerprint({static_cast<const std::byte*>(values.data()), values.nbytes()});
  });
  module.def("bfloat16_bits", &bfloat16_bits);
}

}  // namespace strop::python
