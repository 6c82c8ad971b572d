// The usual case of Client.put, which copies a plain array to a device's default memory. CPython
// calls it directly. A Python frame and pybind11's dispatch would slow a small transfer by half.
#include <unordered_map>

#include "pjrt/upload.h"
#include "python/arguments.h"
#include "python/arrays.h"
#include "python/bindings.h"
#include "python/buffer.h"
#include "python/calls.h"
#include "python/errors.h"
#include "python/gil.h"
#include "structmember.h"

namespace xlaplug::python {
namespace {

// What a client keeps in its attribute `_plain_put`.
class PlainPut {
 public:
  explicit PlainPut(const py::tuple& devices) : owners_(devices) {
    for (const py::handle device : devices) devices_[device.ptr()] = device.cast<const Device*>();
    default_device_ = devices[0].cast<const Device*>();
  }

  // Returns null if this is not the usual case.
  py::object Try(py::handle value, py::handle target) {
    const Device* found = target.is_none() ? default_device_ : Find(target);
    if (found == nullptr || !IsPlainArray(value)) return {};
    const Device& device = *found;
    auto array = py::reinterpret_borrow<py::array>(value);
    const HostArray host = ToHostArray(array);
    if (!last_ || last_->device.handle != device.handle || !(last_->shape.view() == host.shape)) {
      last_ = MakeSpec(device, host.shape);
    }
    // Another thread may replace `last_` once the GIL is released.
    SharedSpec spec = last_;
    return WrapBuffer(
        CallWithoutGil([&] { return CopyFromHost({device}, host, std::move(spec)); }));
  }

 private:
  const Device* Find(py::handle target) const {
    const auto found = devices_.find(target.ptr());
    return found == devices_.end() ? nullptr : found->second;
  }

  const py::tuple owners_;
  const Device* default_device_;
  std::unordered_map<PyObject*, const Device*> devices_;
  // A loop usually puts arrays of one shape, and a new spec takes two allocations.
  SharedSpec last_;
};

// A method that tries the usual case, and otherwise calls the Python function that it wraps.
struct PutMethod {
  PyObject base;
  vectorcallfunc call;
  PyObject* function;
  PyObject* weak_references;
};

PyObject* FunctionOf(PyObject* method) { return reinterpret_cast<PutMethod*>(method)->function; }

PyObject* plain_put_name = nullptr;

PyObject* CallPut(PyObject* method, PyObject* const* args, size_t flags, PyObject* names) {
  return Guarded([&] {
    const size_t count = PyVectorcall_NARGS(flags);
    std::array<PyObject*, 4> values = {nullptr, nullptr, Py_None, Py_True};
    const auto& [client, array, device, copy] = values;
    if (count <= 3 &&
        ReadArguments<4>({"self", "array", "device", "copy"}, args, count, names, values) &&
        client && array && copy == Py_True) {
      const py::object owner = Checked([&] { return PyObject_GetAttr(values[0], plain_put_name); });
      auto* put = static_cast<PlainPut*>(PyCapsule_GetPointer(owner.ptr(), nullptr));
      if (put == nullptr) throw py::error_already_set();
      if (py::object buffer = put->Try(array, device)) return buffer;
    }
    PyObject* result = nullptr;
    ParkIfPythonExits(
        [&] { result = PyObject_Vectorcall(FunctionOf(method), args, flags, names); });
    return py::reinterpret_steal<py::object>(result);
  });
}

// The class gives out the function itself, which can be pickled and given attributes.
PyObject* BindPut(PyObject* method, PyObject* client, PyObject*) {
  if (client == nullptr || client == Py_None) return Py_NewRef(FunctionOf(method));
  return PyMethod_New(method, client);
}

// With the function's attributes, `__class__` among them, inspect and mock see a plain method.
PyObject* AttributeOfPut(PyObject* method, PyObject* name) {
  return PyObject_GetAttr(FunctionOf(method), name);
}

// help() bypasses AttributeOfPut.
PyObject* DocOfPut(PyObject* method, void*) {
  return PyObject_GetAttrString(FunctionOf(method), "__doc__");
}

py::object WrapPut(py::object function) {
  static PyMemberDef members[] = {
      {"__vectorcalloffset__", T_PYSSIZET, offsetof(PutMethod, call), READONLY, nullptr},
      {"__weaklistoffset__", T_PYSSIZET, offsetof(PutMethod, weak_references), READONLY, nullptr},
      {}};
  static PyGetSetDef properties[] = {{"__doc__", DocOfPut, nullptr, nullptr, nullptr}, {}};
  PyType_Slot slots[] = {{Py_tp_getset, properties},
                         {Py_tp_call, reinterpret_cast<void*>(PyVectorcall_Call)},
                         {Py_tp_descr_get, reinterpret_cast<void*>(BindPut)},
                         {Py_tp_members, members},
                         {Py_tp_getattro, reinterpret_cast<void*>(AttributeOfPut)},
                         {}};
  PyType_Spec spec = {"xlaplug._native.PutMethod", sizeof(PutMethod), 0,
                      Py_TPFLAGS_HAVE_VECTORCALL | Py_TPFLAGS_METHOD_DESCRIPTOR |
                          Py_TPFLAGS_IMMUTABLETYPE | Py_TPFLAGS_DISALLOW_INSTANTIATION,
                      slots};
  const py::object type = Checked([&] { return PyType_FromSpec(&spec); });
  py::object made =
      Checked([&] { return PyType_GenericAlloc(reinterpret_cast<PyTypeObject*>(type.ptr()), 0); });
  auto* method = reinterpret_cast<PutMethod*>(made.ptr());
  method->call = CallPut;
  method->function = function.inc_ref().ptr();
  // It is never freed, so it needs no destructor to clear its weak references.
  made.inc_ref();
  return made;
}

}  // namespace

void BindPlainPut(py::module_& module) {
  plain_put_name = Checked([] { return PyUnicode_InternFromString("_plain_put"); }).release().ptr();
  module.def("with_plain_put", WrapPut);
  module.def("plain_put", [](const py::tuple& devices) {
    return py::capsule(new PlainPut(devices), [](void* it) { delete static_cast<PlainPut*>(it); });
  });
}

}  // namespace xlaplug::python
