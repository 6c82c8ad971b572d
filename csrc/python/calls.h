// Python code may release the GIL, so C++ must call it only through these functions.
#pragma once

#include <pybind11/pybind11.h>

#include "pjrt/error.h"
#include "python/gil.h"

namespace xlaplug::python {

// `call` must be a plain C API call, so that no C++ object is unwound if Python ends the thread.
template <typename Call>
pybind11::object Checked(Call call) {
  PyObject* result = nullptr;
  ParkIfPythonExits([&] { result = call(); });
  if (result != nullptr) return pybind11::reinterpret_steal<pybind11::object>(result);
  if (!PyErr_ExceptionMatches(PyExc_MemoryError)) throw pybind11::error_already_set();
  PyErr_Clear();
  throw Error(PJRT_Error_Code_RESOURCE_EXHAUSTED,
              "The host has no memory for a dense copy of the array.", "Use a smaller one.");
}

inline pybind11::object Import(const char* module) {
  return Checked([&] { return PyImport_ImportModule(module); });
}

inline pybind11::object GetAttribute(pybind11::handle object, const char* name) {
  return Checked([&] { return PyObject_GetAttrString(object.ptr(), name); });
}

template <typename... Args>
pybind11::object CallMethod(pybind11::handle object, const char* name, Args&&... args) {
  const pybind11::object method = GetAttribute(object, name);
  const pybind11::tuple arguments = pybind11::make_tuple(std::forward<Args>(args)...);
  return Checked([&] { return PyObject_Call(method.ptr(), arguments.ptr(), nullptr); });
}

}  // namespace xlaplug::python
