// Python code may release the GIL, so C++ must call it only through these functions.
#pragma once

#include "pjrt/error.h"
#include "python/gil.h"

namespace xlaplug::python {

// `call` must be a plain C API call, so that no C++ object is unwound if Python ends the thread.
template <typename Call>
py::object Checked(Call call) {
  PyObject* result = nullptr;
  ParkIfPythonExits([&] { result = call(); });
  if (result != nullptr) return py::reinterpret_steal<py::object>(result);
  if (!PyErr_ExceptionMatches(PyExc_MemoryError)) throw py::error_already_set();
  PyErr_Clear();
  throw Error(PJRT_Error_Code_RESOURCE_EXHAUSTED,
              "The host has no memory for a dense copy of the array.", "Use a smaller one.");
}

inline py::object Import(const char* module) {
  return Checked([&] { return PyImport_ImportModule(module); });
}

inline py::object GetAttribute(py::handle object, const char* name) {
  return Checked([&] { return PyObject_GetAttrString(object.ptr(), name); });
}

template <typename... Args>
py::object CallMethod(py::handle object, const char* name, Args&&... args) {
  const py::object method = GetAttribute(object, name);
  const py::tuple arguments = py::make_tuple(std::forward<Args>(args)...);
  return Checked([&] { return PyObject_Call(method.ptr(), arguments.ptr(), nullptr); });
}

}  // namespace xlaplug::python
