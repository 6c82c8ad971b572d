#include "python/buffer.h"

#include <new>

#include "python/arguments.h"
#include "python/arrays.h"
#include "python/calls.h"
#include "python/deferred.h"
#include "python/errors.h"
#include "python/gil.h"
#include "python/reading.h"
#include "python/waiting.h"

namespace xlaplug::python {
namespace {

struct BufferObject {
  PyObject base;
  Buffer buffer;
};

PyTypeObject* buffer_type = nullptr;

Buffer& Unwrap(PyObject* self) { return reinterpret_cast<BufferObject*>(self)->buffer; }

void DeallocateBuffer(PyObject* self) {
  Buffer& buffer = Unwrap(self);
  if (buffer.shape().HostBytes() >= kMinBytesToReleaseGil) {
    WithoutGil released;
    buffer.~Buffer();
  } else {
    buffer.~Buffer();
  }
  PyObject_Free(self);
  Py_DECREF(buffer_type);
  ReleaseDropped();
}

py::object ShapeOf(Buffer& buffer) { return py::tuple(py::cast(buffer.shape().dims)); }
py::object DtypeOf(Buffer& buffer) { return ToDtype(*buffer.shape().type); }
py::object RankOf(Buffer& buffer) { return py::int_(buffer.shape().dims.size()); }
py::object SizeOf(Buffer& buffer) { return py::int_(buffer.shape().ElementCount()); }
py::object DeviceOf(Buffer& buffer) { return py::cast(Device(buffer.device())); }
py::object BytesOf(Buffer& buffer) { return py::int_(buffer.shape().HostBytes()); }
py::object MemoryOf(Buffer& buffer) { return py::cast(buffer.MemorySpace()); }
py::object IsDeleted(Buffer& buffer) { return py::bool_(buffer.IsDeleted()); }
py::object IsReady(Buffer& buffer) {
  buffer.CheckNotDeleted();
  return py::bool_(buffer.ReadyEvent().IsReady());
}

py::object Delete(Buffer& buffer) {
  CallWithoutGil([&] { buffer.Delete(); });
  ReleaseDropped();
  return py::none();
}

// Adapts a function as a getter or as a method without arguments. Only `Unused` differs.
template <py::object (*Function)(Buffer&), typename Unused>
PyObject* Adapted(PyObject* self, Unused) {
  return Guarded([&] { return Function(Unwrap(self)); });
}

// Returns the values of a method's parameters, which are None unless they were given.
template <size_t N>
std::array<PyObject*, N> OptionalArguments(const char* method,
                                           const std::array<const char*, N>& parameters,
                                           PyObject* const* args, size_t count, PyObject* names) {
  std::array<PyObject*, N> values;
  values.fill(Py_None);
  if (ReadArguments(parameters, args, count, names, values)) return values;
  std::string message = std::string(method) + "() takes ";
  message += N == 1 ? "one optional argument" : "these optional arguments";
  for (const char* name : parameters) message += std::string(", ") + name;
  throw py::type_error(message);
}

double ToSeconds(py::handle timeout) {
  if (timeout.is_none()) return kForever;
  const double seconds = PyFloat_AsDouble(timeout.ptr());
  if (seconds >= 0) return seconds;
  PyErr_Clear();
  throw InvalidArgument("The timeout is " + py::repr(timeout).cast<std::string>() + ".",
                        "Give a number of seconds from 0, or None to wait without limit.");
}

PyObject* BlockUntilReady(PyObject* self, PyObject* const* args, Py_ssize_t count,
                          PyObject* names) {
  return Guarded([&] {
    const Buffer& buffer = Unwrap(self);
    const auto [timeout] =
        OptionalArguments<1>("block_until_ready", {"timeout"}, args, count, names);
    Wait(buffer, ToSeconds(timeout));
    return py::reinterpret_borrow<py::object>(self);
  });
}

// Calls a Python function, for the protocols that are easier to write in Python.
template <typename... Objects>
PyObject* Delegate(const char* module, const char* function, PyObject* keywords,
                   Objects*... objects) {
  return Guarded([&] {
    const py::object callee = GetAttribute(Import(module), function);
    const py::tuple arguments = py::make_tuple(py::handle(objects)...);
    return Checked([&] { return PyObject_Call(callee.ptr(), arguments.ptr(), keywords); });
  });
}

PyObject* Await(PyObject* self) {
  return Delegate("xlaplug._runtime.awaiting", "until_ready", nullptr, self);
}

PyObject* ToDlpack(PyObject* self, PyObject* args, PyObject* keywords) {
  if (!PyArg_ParseTuple(args, ":__dlpack__")) return nullptr;
  return Delegate("xlaplug._runtime.dlpack", "export", keywords, self);
}

PyObject* DlpackDevice(PyObject* self, PyObject*) {
  return Delegate("xlaplug._native", "dlpack_device", nullptr, self);
}

// Implements bool(), int() and float(). Without it, `if done:` would be true for every buffer.
template <PyObject* (*Convert)(PyObject*)>
PyObject* ToScalar(PyObject* self) {
  return Guarded([&] {
    const Buffer& buffer = Unwrap(self);
    if (buffer.shape().ElementCount() != 1) {
      throw InvalidArgument(
          "A buffer of " + buffer.shape().view().ToString() + " is not one value.",
          "Read it with np.asarray.");
    }
    const py::object item = CallMethod(CopyToArray(buffer), "item");
    return Checked([&] { return Convert(item.ptr()); });
  });
}

PyObject* ToBool(PyObject* number) { return PyBool_FromLong(PyObject_IsTrue(number)); }

int IsTrue(PyObject* self) {
  const auto truth = py::reinterpret_steal<py::object>(ToScalar<ToBool>(self));
  return truth ? truth.ptr() == Py_True : -1;
}

PyObject* ToArray(PyObject* self, PyObject* const* args, Py_ssize_t count, PyObject* names) {
  return Guarded([&]() -> py::object {
    const auto [dtype, copy] =
        OptionalArguments<2>("__array__", {"dtype", "copy"}, args, count, names);
    py::object array = copy == Py_False ? ViewAsArray(self) : CopyToArray(Unwrap(self));
    if (dtype == Py_None) return array;
    const py::object wanted = CallMethod(Import("numpy"), "dtype", py::handle(dtype));
    if (copy == Py_False && !wanted.equal(GetAttribute(array, "dtype"))) {
      throw SharingError("A buffer cannot change its dtype without a copy.", "Remove copy=False.");
    }
    return CallMethod(Import("numpy"), "asarray", array, wanted);
  });
}

constexpr char kValues[] = "xlaplug._runtime.buffer_values";

PyObject* Repr(PyObject* self) { return Delegate(kValues, "buffer_repr", nullptr, self); }
PyObject* Str(PyObject* self) { return Delegate(kValues, "buffer_str", nullptr, self); }
PyObject* ToList(PyObject* self, PyObject*) { return Delegate(kValues, "to_list", nullptr, self); }

PyObject* Item(PyObject* self, PyObject* index) {
  return Delegate(kValues, "item", nullptr, self, index);
}

PyObject* Format(PyObject* self, PyObject* specifier) {
  return Delegate(kValues, "formatted", nullptr, self, specifier);
}

Py_ssize_t Length(PyObject* self) {
  const auto& dims = Unwrap(self).shape().dims;
  if (!dims.empty()) return dims.front();
  PyErr_SetString(PyExc_TypeError, "A scalar has no len(). Use .size to count its elements.");
  return -1;
}

PyGetSetDef buffer_properties[] = {
    {"shape", Adapted<ShapeOf, void*>, nullptr, "The size of each dimension.", nullptr},
    {"dtype", Adapted<DtypeOf, void*>, nullptr, "The NumPy dtype of the elements.", nullptr},
    {"ndim", Adapted<RankOf, void*>, nullptr, "The number of dimensions.", nullptr},
    {"size", Adapted<SizeOf, void*>, nullptr, "The number of elements.", nullptr},
    {"nbytes", Adapted<BytesOf, void*>, nullptr, "The array's size in host bytes.", nullptr},
    {"memory", Adapted<MemoryOf, void*>, nullptr, "The Memory that holds the array.", nullptr},
    {"device", Adapted<DeviceOf, void*>, nullptr, "The Device that holds the array.", nullptr},
    {}};

template <typename Function>
PyCFunction AsMethod(Function* function) {
  return reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(function));
}

PyMethodDef buffer_methods[] = {
    {"is_ready", Adapted<IsReady, PyObject*>, METH_NOARGS,
     "Return whether the work that computes the value has ended, even if it failed.\n\n"
     "Raises FailedPreconditionError if the buffer was deleted."},
    {"block_until_ready", AsMethod(BlockUntilReady), METH_FASTCALL | METH_KEYWORDS,
     "block_until_ready($self, /, timeout=None)\n--\n\n"
     "Wait for the value, and return this buffer. `timeout` is in seconds; None means no limit.\n\n"
     "Raises DeadlineExceededError after the timeout, or the error of the work if that failed."},
    {"delete", Adapted<Delete, PyObject*>, METH_NOARGS, "Free the device memory now."},
    {"is_deleted", Adapted<IsDeleted, PyObject*>, METH_NOARGS,
     "Return whether the buffer was deleted, or donated to a program."},
    {"item", Item, METH_VARARGS,
     "item($self, /, *index)\n--\n\n"
     "Wait for the value, and return the only element, or that at `index`, as a Python number.\n\n"
     "Raises InvalidArgumentError if there is no index and the size is not 1."},
    {"tolist", ToList, METH_NOARGS,
     "Wait for the value, and return it as nested lists of Python numbers."},
    {"__format__", Format, METH_O, "Format the only element. Without a specifier, return str()."},
    {"__array__", AsMethod(ToArray), METH_FASTCALL | METH_KEYWORDS,
     "Wait for the value, and return a copy on the host, or a read-only view with copy=False."},
    {"__dlpack__", AsMethod(ToDlpack), METH_VARARGS | METH_KEYWORDS,
     "Wait for the value, and return a DLPack capsule that shares its memory."},
    {"__dlpack_device__", DlpackDevice, METH_NOARGS, "Return DLPack's device type and id."},
    {}};

}  // namespace

void BindBuffer(py::module_& module) {
  static char doc[] =
      "An array on a device, from Client.put or a program. Read it with np.asarray.";
  PyType_Slot slots[] = {{Py_tp_dealloc, reinterpret_cast<void*>(DeallocateBuffer)},
                         {Py_tp_repr, reinterpret_cast<void*>(Repr)},
                         {Py_tp_str, reinterpret_cast<void*>(Str)},
                         {Py_mp_length, reinterpret_cast<void*>(Length)},
                         {Py_am_await, reinterpret_cast<void*>(Await)},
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

py::object WrapBuffer(Buffer&& buffer) {
  BufferObject* object = PyObject_New(BufferObject, buffer_type);
  if (object == nullptr) throw py::error_already_set();
  new (&object->buffer) Buffer(std::move(buffer));
  return py::reinterpret_steal<py::object>(&object->base);
}

Buffer* AsBuffer(py::handle object) {
  return Py_IS_TYPE(object.ptr(), buffer_type) ? &Unwrap(object.ptr()) : nullptr;
}

Buffer& ToBuffer(py::handle object) {
  if (Buffer* buffer = AsBuffer(object)) return *buffer;
  throw py::type_error("Expected an xlaplug.Buffer");
}

}  // namespace xlaplug::python
