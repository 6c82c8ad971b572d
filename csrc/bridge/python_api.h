// The functions of Python's limited API that the bridge uses. They are looked up at run time,
// because a plugin must load in a host that has no Python yet.
#pragma once

#define Py_LIMITED_API 0x030B0000
#include <Python.h>
#include <unistd.h>

namespace xlaplug::bridge {

template <typename Signature>
struct PythonFunction;

// At exit, Python ends a thread that waits for the GIL by unwinding its stack. In C++ frames that
// aborts, or frees Python objects without the GIL. So this blocks the thread forever instead.
template <typename Result, typename... Args>
struct PythonFunction<Result(Args...)> {
  Result operator()(Args... args) const {
    try {
      return address(args...);
    } catch (...) {
      for (;;) pause();
    }
  }

  Result (*address)(Args...) = nullptr;
};

// clang-format off
#define XLAPLUG_PYTHON_FUNCTIONS(X) \
  X(PyBool_FromLong) X(PyBuffer_FillInfo) X(PyBuffer_Release) X(PyBytes_AsStringAndSize) \
  X(PyBytes_FromStringAndSize) X(PyCMethod_New) X(PyCapsule_GetPointer) X(PyCapsule_New) \
  X(PyErr_CheckSignals) X(PyErr_Clear) X(PyErr_Fetch) X(PyErr_NormalizeException) \
  X(PyErr_Occurred) X(PyErr_SetInterrupt) X(PyEval_RestoreThread) X(PyEval_SaveThread) \
  X(PyException_SetTraceback) X(PyFloat_AsDouble) X(PyFloat_FromDouble) X(PyGILState_Ensure) \
  X(PyGILState_Release) X(PyImport_ImportModule) X(PyLong_AsLongLong) X(PyLong_FromLongLong) \
  X(PyObject_Call) X(PyObject_Free) X(PyObject_GetAttrString) X(PyObject_GetBuffer) \
  X(PyObject_Repr) X(PyTuple_GetItem) X(PyTuple_New) X(PyTuple_SetItem) X(PyTuple_Size) \
  X(PyType_FromSpec) X(PyType_GenericAlloc) X(PyUnicode_AsUTF8AndSize) X(Py_AddPendingCall) \
  X(Py_DecRef) X(Py_DecodeLocale) X(Py_IncRef) X(Py_InitializeEx) X(Py_IsInitialized)
// clang-format on

struct PythonApi {
#define XLAPLUG_DECLARE(name) PythonFunction<decltype(::name)> name;
  XLAPLUG_PYTHON_FUNCTIONS(XLAPLUG_DECLARE)
#undef XLAPLUG_DECLARE
  // Whether this library started the interpreter. The host then never holds the GIL.
  bool is_embedded = false;
};

// This is valid after StartPython has returned.
inline PythonApi python;

// Finds the process's interpreter, or starts one. It does not take the GIL of a running one.
void StartPython();

// Returns the path by which this library was loaded, made absolute at that time.
const char* LibraryPath();

}  // namespace xlaplug::bridge
