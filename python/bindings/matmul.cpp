#include "strop/matmul.h"

#include <nanobind/stl/string_view.h>

#include <algorithm>
#include <cstdint>
#include <cstring>

#include "bindings.h"

namespace strop::python {
namespace {

// A 32 x 32 product takes less time than nanobind's array conversion, so this reads the buffer protocol itself.
class FloatMatrix {
 public:
  FloatMatrix(nb::handle object, int flags) {
    if (PyObject_GetBuffer(object.ptr(), &buffer_, flags) != 0) PyErr_Clear();
  }
  FloatMatrix(const FloatMatrix&) = delete;
  FloatMatrix& operator=(const FloatMatrix&) = delete;
  ~FloatMatrix() { PyBuffer_Release(&buffer_); }

  /// Two-dimensional, aligned float32, with contiguous rows in ascending order.
  bool usable() const {
    if (buffer_.obj == nullptr || buffer_.ndim != 2 || std::strcmp(buffer_.format, "f") != 0) return false;
    if (reinterpret_cast<std::uintptr_t>(buffer_.buf) % kFloat != 0) return false;
    if (buffer_.len == 0) return true;
    const Py_ssize_t* shape = buffer_.shape;
    const Py_ssize_t* strides = buffer_.strides;
    return (shape[1] == 1 || strides[1] == kFloat) &&
           (shape[0] == 1 || (strides[0] % kFloat == 0 && strides[0] >= shape[1] * kFloat));
  }

  template <class T>
  MatrixView<T> view() const {
    const std::size_t rows = buffer_.shape[0];
    const std::size_t columns = buffer_.shape[1];
    return {static_cast<T*>(buffer_.buf), rows, columns, rows > 1 ? buffer_.strides[0] / kFloat : columns};
  }

 private:
  static constexpr Py_ssize_t kFloat = sizeof(float);
  Py_buffer buffer_{};
};

// On the CPU a large product goes in slices of rows, with a look for Ctrl-C between them.
void multiply_in_slices(MatrixView<const float> a, MatrixView<const float> b, MatrixView<float> out, Device device) {
  constexpr std::size_t kSliceWork = 1ULL << 35;
  const std::size_t slice = std::max<std::size_t>(kSliceWork / std::max<std::size_t>(b.rows * b.columns, 1), 1024);
  const GilReleased released;
  if (a.rows <= slice || device == Device::kCuda) return matmul(a, b, out, device);
  const Poll poll = signal_poll();
  for (std::size_t row = 0; row < a.rows; row += slice) {
    const std::size_t rows = std::min(slice, a.rows - row);
    matmul({a.data + row * a.stride, rows, a.columns, a.stride}, b,
           {out.data + row * out.stride, rows, out.columns, out.stride});
    if (poll) poll();
  }
}

template <class A, class B>
bool overlap(const MatrixView<A>& a, const MatrixView<B>& b) {
  const auto end = [](const auto& m) { return m.data + (m.rows - 1) * m.stride + m.columns; };
  return a.rows * a.columns != 0 && b.rows * b.columns != 0 && a.data < end(b) && b.data < end(a);
}

// Returns None unless the arguments can be used as they are; the Python layer then converts them or says why not.
nb::object try_matmul(nb::handle a_object, nb::handle b_object, nb::handle out_object, nb::handle allocate,
                      std::string_view device) {
  const FloatMatrix a_matrix(a_object, PyBUF_RECORDS_RO);
  const FloatMatrix b_matrix(b_object, PyBUF_RECORDS_RO);
  if (!a_matrix.usable() || !b_matrix.usable()) return nb::none();
  const auto a = a_matrix.view<const float>();
  const auto b = b_matrix.view<const float>();
  if (a.columns != b.rows) return nb::none();
  nb::object result = out_object.is_none() ? allocate(nb::make_tuple(a.rows, b.columns)) : nb::borrow(out_object);
  const FloatMatrix out_matrix(result, PyBUF_RECORDS);
  if (!out_matrix.usable()) return nb::none();
  const auto out = out_matrix.view<float>();
  if (out.rows != a.rows || out.columns != b.columns || overlap(out, a) || overlap(out, b)) return nb::none();
  multiply_in_slices(a, b, out, parse_device(device));
  return result;
}

}  // namespace

void bind_matmul(nb::module_& module) {
  module.def("try_matmul", &try_matmul, nb::arg().none(), nb::arg().none(), nb::arg().none(), nb::arg(), nb::arg());
}

}  // namespace strop::python
