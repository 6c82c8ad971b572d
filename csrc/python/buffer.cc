#include "python/buffer.h"

#include <pybind11/stl.h>

#include <functional>
#include <new>
#include <numeric>

#include "python/arrays.h"
#include "python/calls.h"
#include "python/errors.h"
#include "python/gil.h"

namespace py = pybind11;

namespace xlaplug::python {
namespace {

// Freeing a smaller buffer is quicker than handing the GIL over.
constexpr int64_t kElementsWorthReleasingTheGil = 1 << 16;

struct BufferObject {
  PyObject base;
  Buffer buffer;
};

PyTypeObject* buffer_type = nullptr;

Buffer& Unwrap(PyObject* self) { return reinterpret_cast<BufferObject*>(self)->buffer; }

int64_t ElementCount(const Buffer& buffer) {
  const std::vector<int64_t>& dims = buffer.shape().dims;
  return std::accumulate(dims.begin(), dims.end(), int64_t{1}, std::multiplies<>());
}

void DeallocateBuffer(PyObject* self) {
  Buffer& buffer = Unwrap(self);
  if (ElementCount(buffer) >= kElementsWorthReleasingTheGil) {
    WithoutGil released;
    buffer.~Buffer();
  } else {
    buffer.~Buffer();
  }
  PyObject_Free(self);
  Py_DECREF(buffer_type);
}

py::object ShapeOf(Buffer& buffer) { return py::tuple(py::cast(buffer.shape().dims)); }
py::object DtypeOf(Buffer& buffer) { return ToDtype(*buffer.shape().type); }
py::object RankOf(Buffer& buffer) { return py::int_(buffer.shape().dims.size()); }
py::object SizeOf(Buffer& buffer) { return py::int_(ElementCount(buffer)); }
py::object DeviceOf(Buffer& buffer) { return py::cast(Device(buffer.device())); }
py::object IsDeleted(Buffer& buffer) { return py::bool_(buffer.IsDeleted()); }
py::object IsReady(Buffer& buffer) { return py::bool_(buffer.ReadyEvent().IsReady()); }

py::object Delete(Buffer& buffer) {
  {
    WithoutGil released;
    buffer.Delete();
  }
  return py::none();
}

// Serves as a getter and as a method without arguments, which differ in the unused parameter.
template <py::object (*Function)(Buffer&), typename Unused>
PyObject* Adapted(PyObject* self, Unused) {
  return Guarded([&] { return Function(Unwrap(self)); });
}

PyObject* BlockUntilReady(PyObject* self, PyObject*) {
  return Guarded([&] {
    {
      WithoutGil released;
      Unwrap(self).ReadyEvent().Await();
    }
    return py::reinterpret_borrow<py::object>(self);
  });
}

py::array ReadArray(const Buffer& buffer) {
  py::array array(ToDtype(*buffer.shape().type), buffer.shape().dims);
  void* data = array.mutable_data();
  const size_t size = array.nbytes();
  {
    WithoutGil released;
    buffer.CopyToHost(data, size);
  }
  return array;
}

// Serves bool(), int() and float(). Without it, `if done:` would hold for every buffer.
template <PyObject* (*Convert)(PyObject*)>
PyObject* ToScalar(PyObject* self) {
  return Guarded([&] {
    const Buffer& buffer = Unwrap(self);
    if (ElementCount(buffer) != 1) {
      throw InvalidArgument("A buffer of " + buffer.shape().view().ToString() +
                            " is not one value. Read it with np.asarray.");
    }
    const py::object item = CallMethod(ReadArray(buffer), "item");
    return Checked([&] { return Convert(item.ptr()); });
  });
}

PyObject* ToBool(PyObject* number) { return PyBool_FromLong(PyObject_IsTrue(number)); }

int IsTrue(PyObject* self) {
  const auto truth = py::reinterpret_steal<py::object>(ToScalar<ToBool>(self));
  return truth ? truth.ptr() == Py_True : -1;
}

PyObject* ToArray(PyObject* self, PyObject* args, PyObject* keywords) {
  static const char* names[] = {"dtype", "copy", nullptr};
  PyObject* dtype = Py_None;
  PyObject* copy = Py_None;
  if (!PyArg_ParseTupleAndKeywords(args, keywords, "|OO", const_cast<char**>(names), &dtype,
                                   &copy)) {
    return nullptr;
  }
  return Guarded([&]() -> py::object {
    if (copy == Py_False) {
      throw InvalidArgument("A buffer cannot be read without a copy. Leave copy=False out.");
    }
    py::object array = ReadArray(Unwrap(self));
    return dtype == Py_None ? array
                            : CallMethod(Import("numpy"), "asarray", array, py::handle(dtype));
  });
}

PyObject* BufferRepr(PyObject* self) {
  return Guarded([&] {
    const Buffer& buffer = Unwrap(self);
    return py::str("<xlaplug.Buffer " + buffer.shape().view().ToString() +
                   (buffer.delete_was_called() ? ", deleted>" : ">"));
  });
}

PyGetSetDef buffer_properties[] = {
    {"shape", Adapted<ShapeOf, void*>, nullptr, "The size of each dimension.", nullptr},
    {"dtype", Adapted<DtypeOf, void*>, nullptr, "The NumPy dtype of the elements.", nullptr},
    {"ndim", Adapted<RankOf, void*>, nullptr, "The number of dimensions.", nullptr},
    {"size", Adapted<SizeOf, void*>, nullptr, "The number of elements.", nullptr},
    {"device", Adapted<DeviceOf, void*>, nullptr, "The device that holds the array.", nullptr},
    {}};

PyMethodDef buffer_methods[] = {
    {"is_ready", Adapted<IsReady, PyObject*>, METH_NOARGS,
     "Whether the work that makes the value has ended, in success or failure."},
    {"block_until_ready", BlockUntilReady, METH_NOARGS,
     "Wait for the value and return this buffer, or raise the error of the work that made it."},
    {"delete", Adapted<Delete, PyObject*>, METH_NOARGS, "Free the device memory now."},
    {"is_deleted", Adapted<IsDeleted, PyObject*>, METH_NOARGS,
     "Whether the buffer was deleted, or donated to a program."},
    {"__array__", reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(ToArray)),
     METH_VARARGS | METH_KEYWORDS, "Wait for the value and copy it to the host."},
    {}};

}  // namespace

void BindBuffer(py::module_& module) {
  static char doc[] = "An array on a device, from Client.put or a program. np.asarray reads it.";
  PyType_Slot slots[] = {{Py_tp_dealloc, reinterpret_cast<void*>(DeallocateBuffer)},
                         {Py_tp_repr, reinterpret_cast<void*>(BufferRepr)},
                         {Py_nb_bool, reinterpret_cast<void*>(IsTrue)},
                         {Py_nb_int, reinterpret_cast<void*>(ToScalar<PyNumber_Long>)},
                         {Py_nb_float, reinterpret_cast<void*>(ToScalar<PyNumber_Float>)},
                         {Py_tp_getset, buffer_properties},
                         {Py_tp_methods, buffer_methods},
                         {Py_tp_doc, doc},
                         {}};
  PyType_Spec spec = {"xlaplug.Buffer", sizeof(BufferObject), 0,
                      Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
  PyObject* type = PyType_FromSpec(&spec);
  if (type == nullptr) throw py::error_already_set();
  buffer_type = reinterpret_cast<PyTypeObject*>(type);
  module.attr("Buffer") = py::handle(type);
}

py::object WrapBuffer(Buffer buffer) {
  BufferObject* object = PyObject_New(BufferObject, buffer_type);
  if (object == nullptr) throw py::error_already_set();
  new (&object->buffer) Buffer(std::move(buffer));
  return py::reinterpret_steal<py::object>(&object->base);
}

Buffer* AsBuffer(py::handle object) {
  return Py_IS_TYPE(object.ptr(), buffer_type) ? &Unwrap(object.ptr()) : nullptr;
}

}  // namespace xlaplug::python
