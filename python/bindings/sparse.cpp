#include "strop/sparse.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"
#include "sparse/weights.h"
#include "strop/voxels.h"

namespace strop::python {
namespace {

using sparse::Geometry;
using sparse::Neighbors;
using sparse::VoxelGrid;
using sparse::Voxels;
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

using Input = Dense<nb::ro, nb::ndim<2>>;
using Output = Dense<nb::ndim<2>>;

sparse::Features<const void> features_of(const Input& array) {
  return {array.data(), array.shape(0), array.shape(1), dtype_of(array.dtype())};
}
sparse::Features<void> features_of(const Output& array) {
  return {array.data(), array.shape(0), array.shape(1), dtype_of(array.dtype())};
}

/// A property that returns this keeps its owner alive.
auto view_of(std::span<const std::int32_t> values) {
  return nb::ndarray<nb::numpy, const std::int32_t>(values.data(), {values.size()});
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

template <auto make>
Neighbors make_map(const Coords& coords, const Geometry& geometry) {
  const GilReleased released;
  return make({coords.data(), coords.size()}, geometry, signal_poll());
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
      .def_rw("allow_duplicates", &Geometry::allow_duplicates)
      .def_rw("output_padding", &Geometry::output_padding);

  nb::class_<Neighbors>(module, "Neighbors")
      .def_static("submanifold", &make_map<Neighbors::submanifold>)
      .def_static("strided", &make_map<Neighbors::strided>)
      .def_static("transposed", &make_map<Neighbors::transposed>)
      .def_static("merging",
                  [](const Coords& coords, const Geometry& geometry) {
                    const GilReleased released;
                    return Neighbors::merging({coords.data(), coords.size()}, geometry.spatial_shape,
                                              geometry.batch_size, signal_poll());
                  })
      .def("inverse", &Neighbors::inverse)
      .def_prop_ro("output_rows", &Neighbors::output_rows)
      .def_prop_ro("pairs", &Neighbors::pairs)
      .def_prop_ro("bytes", &Neighbors::bytes)
      .def_prop_ro("duplicates", &Neighbors::duplicates)
      .def_prop_ro("strided_shape", &Neighbors::strided_shape)
      .def_prop_ro("strided_coords", [](const Neighbors& self) { return view_of(self.strided_coords()); });
}

void bind_pooling(nb::module_& module) {
  nb::enum_<sparse::Reduction>(module, "Reduction")
      .value("max", sparse::Reduction::kMax)
      .value("mean", sparse::Reduction::kMean)
      .value("sum", sparse::Reduction::kSum);
  module.def("sparse_pool",
             [](const Input& input, const Neighbors& neighbors, sparse::Reduction reduction, const Output& output) {
               const GilReleased released;
               sparse::pool(features_of(input), neighbors, reduction, features_of(output), signal_poll());
             });
  module.def("sparse_global_pool", [](const Input& input, const Dense<const std::int32_t, nb::ndim<1>>& batch,
                                      sparse::Reduction reduction, const Output& output) {
    const GilReleased released;
    sparse::global_pool(features_of(input), {batch.data(), batch.size()}, reduction, features_of(output),
                        signal_poll());
  });
}

template <class Real>
using Points = Dense<const Real, nb::ndim<2>>;

template <class Real>
sparse::PointRows<Real> rows_of(const Points<Real>& points) {
  return {points.data(), points.shape(0), points.shape(1)};
}

template <class Real>
void make_voxels(Voxels* self, const Points<Real>& points, const VoxelGrid& grid, std::optional<int> max_voxels,
                 std::optional<int> max_points) {
  const GilReleased released;
  new (self) Voxels(rows_of(points), grid, {.max_voxels = max_voxels, .max_points = max_points}, signal_poll());
}

void bind_voxels(nb::module_& module) {
  nb::class_<VoxelGrid>(module, "VoxelGrid")
      .def(nb::init<std::vector<double>, std::vector<double>>())
      .def_prop_ro("spatial_shape", &VoxelGrid::spatial_shape);

  nb::class_<Voxels>(module, "Voxels")
      .def("__init__", &make_voxels<float>, nb::arg().noconvert(), nb::arg(), nb::arg().none(), nb::arg().none())
      .def("__init__", &make_voxels<double>, nb::arg().noconvert(), nb::arg(), nb::arg().none(), nb::arg().none())
      .def_prop_ro("slots", &Voxels::slots)
      .def_prop_ro("points_outside", &Voxels::points_outside)
      .def_prop_ro("points_past_max_voxels", &Voxels::points_past_max_voxels)
      .def_prop_ro("points_past_max_points", &Voxels::points_past_max_points)
      .def_prop_ro("coords", [](const Voxels& self) { return view_of(self.coords()); })
      .def_prop_ro("counts", [](const Voxels& self) { return view_of(self.counts()); })
      .def_prop_ro("voxel_of_point", [](const Voxels& self) { return view_of(self.voxel_of_point()); })
      .def("gather",
           [](const Voxels& self, const Points<float>& values, bool fill_with_mean, const Dense<float>& output) {
             const GilReleased released;
             self.gather(rows_of(values), {output.data(), output.size()},
                         fill_with_mean ? sparse::Fill::kMean : sparse::Fill::kZero);
           })
      .def("mean", [](const Voxels& self, const Points<float>& values, const Dense<float>& output) {
        const GilReleased released;
        self.mean(rows_of(values), {output.data(), output.size()});
      });
}

}  // namespace

void bind_sparse(nb::module_& module) {
  bind_neighbors(module);
  bind_pooling(module);
  bind_voxels(module);
  nb::class_<Weights>(module, "SparseWeights")
      .def("__init__",
           [](Weights* self, const Dense<nb::ro>& values) {
             const sparse::Dtype dtype = dtype_of(values.dtype());
             const GilReleased released;
             new (self) Weights(values.data(), dtype, {values.shape_ptr(), values.shape_ptr() + values.ndim()});
           })
      .def_prop_ro("shape", &Weights::shape);

  module.def("sparse_conv",
             [](const Input& input, const Neighbors& neighbors, const Weights& weights,
                const Dense<const float, nb::ndim<1>>& bias, const Output& output, std::string_view device) {
               const GilReleased released;
               sparse::conv(features_of(input), neighbors, weights, {bias.data(), bias.size()}, features_of(output),
                            signal_poll(), parse_device(device));
             });
  module.def("fingerprint", [](const Dense<nb::ro>& values) {
    const GilReleased released;
    return sparse::fingerprint({static_cast<const std::byte*>(values.data()), values.nbytes()});
  });
  module.def("bfloat16_bits", &bfloat16_bits);
}

}  // namespace strop::python
