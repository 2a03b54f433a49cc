#include "strop/matmul.h"

#include <nanobind/stl/string_view.h>

#include <cstdint>
#include <cstring>

#include "base/overlap.h"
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
  if (out.rows != a.rows || out.columns != b.columns) return nb::none();
  if (overlap(extent_of(out), extent_of(a)) || overlap(extent_of(out), extent_of(b))) return nb::none();
  // Making the poll takes two system calls, which a small product would notice.
  const bool is_large = static_cast<double>(a.rows) * static_cast<double>(b.rows * b.columns) > 1e8;
  {
    const GilReleased released;
    matmul(a, b, out, parse_device(device), is_large ? signal_poll() : Poll());
  }
  return result;
}

}  // namespace

void bind_matmul(nb::module_& module) {
  module.def("try_matmul", &try_matmul, nb::arg().none(), nb::arg().none(), nb::arg().none(), nb::arg(), nb::arg());
}

}  // namespace strop::python
