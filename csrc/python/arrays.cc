#include "python/arrays.h"

#include <functional>
#include <map>
#include <numeric>

#include "python/calls.h"

namespace xlaplug::python {
namespace {

constexpr int kAlignedFlag = 0x100;
constexpr char kForeignByteOrder = __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__ ? '>' : '<';

// The GIL guards these. They are never freed, because that would happen after Python has exited.
PyObject* ndarray_type = nullptr;
// A program uses so few dtypes that a search is faster than hashing.
auto& types_by_dtype_class = *new std::map<PyTypeObject*, const ElementType*>;
auto& dtypes_by_type = *new std::map<const ElementType*, py::dtype>;

const ElementType* ToElementType(const py::dtype& dtype) {
  auto known = types_by_dtype_class.find(Py_TYPE(dtype.ptr()));
  if (known != types_by_dtype_class.end()) return known->second;
  const auto name = GetAttribute(dtype, "name").cast<std::string>();
  const ElementType* type = element_types::FromName(name);
  if (type == nullptr) {
    throw InvalidArgument("PJRT has no element type for the dtype " + name + ".",
                          "Convert the array to a boolean, integer, floating-point or complex "
                          "type that it has, such as float32.");
  }
  return types_by_dtype_class[Py_TYPE(dtype.ptr())] = type;
}

// Returns None if the module has no such member.
py::object Member(const char* module, const char* name) {
  return CallMethod(Import("builtins"), "getattr", Import(module), name, py::none());
}

// NumPy takes any such byte for true, as in a mask from Pillow. XLA would convert it to its number.
bool HasByteAboveOne(const py::array& dense) {
  const auto* bytes = static_cast<const uint8_t*>(dense.data());
  return std::accumulate(bytes, bytes + dense.size(), uint8_t{0}, std::bit_or<uint8_t>()) > 1;
}

}  // namespace

bool IsPlainArray(py::handle object) {
  if (ndarray_type == nullptr) {
    ndarray_type = GetAttribute(Import("numpy"), "ndarray").release().ptr();
  }
  return reinterpret_cast<PyObject*>(Py_TYPE(object.ptr())) == ndarray_type;
}

HostArray ToHostArray(py::array& array) {
  const py::dtype dtype = array.dtype();
  const ElementType* type = ToElementType(dtype);
  // PJRT accepts strides, but not every plugin handles negative, zero or unaligned ones.
  constexpr int kDense = py::array::c_style | kAlignedFlag;
  if ((array.flags() & kDense) != kDense || dtype.byteorder() == kForeignByteOrder) {
    array = CallMethod(array, "astype", ToDtype(*type), "C");
  }
  if (type->code == PJRT_Buffer_Type_PRED && HasByteAboveOne(array)) {
    array = CallMethod(CallMethod(array, "view", "uint8"), "astype", "bool");
  }
  return {array.data(), {type, array.shape(), static_cast<size_t>(array.ndim())}};
}

py::array NewArray(const ShapeView& shape) {
  // pybind11's constructor makes two more allocations, which measurably slow down a small program.
  const auto& numpy = py::detail::npy_api::get();
  PyObject* dtype = ToDtype(*shape.type).release().ptr();
  return Checked([&] {
    return numpy.PyArray_NewFromDescr_(numpy.PyArray_Type_, dtype, shape.rank, shape.dims, nullptr,
                                       nullptr, 0, nullptr);
  });
}

py::dtype ToDtype(const ElementType& type) {
  auto known = dtypes_by_type.find(&type);
  if (known != dtypes_by_type.end()) return known->second;
  // ml_dtypes is slow to import, so it is imported only for its own types.
  py::object scalar = Member("numpy", type.name);
  if (scalar.is_none()) scalar = Member("ml_dtypes", type.name);
  if (scalar.is_none()) {
    throw FailedPrecondition(std::string("The installed ml_dtypes has no ") + type.name + ".",
                             "Upgrade it: pip install -U ml_dtypes");
  }
  return dtypes_by_type[&type] = py::dtype::from_args(scalar);
}

}  // namespace xlaplug::python
