// Collects the arrays in a model's arguments. In Python, this would take a fifth as long as the
// whole call of a small model.
#include "python/bindings.h"
#include "python/calls.h"
#include "python/errors.h"

namespace xlaplug::python {
namespace {

// A skeleton is made of dicts, lists, tuples and None. Each leaf is a position in `arrays`.
// This uses only the plain C API, because looking up a key may run Python code.
struct Gathering {
  PyObject* arrays;  // A new tuple, which starts with the arrays that the model holds.
  PyObject* ready;   // The class of the arrays that are on the device.
  PyObject* copies;  // For each position, [the identity of a leaf, its copy on the device] or [].
  PyObject* others;  // This list receives the positions of the leaves that need converting.

  // Returns false if the tree has another structure, or with an exception set.
  bool Visit(PyObject* skeleton, PyObject* tree) const {
    if (PyLong_CheckExact(skeleton)) return Take(skeleton, tree);
    if (Py_TYPE(tree) != Py_TYPE(skeleton)) return false;
    if (PyDict_CheckExact(skeleton)) {
      if (PyDict_GET_SIZE(tree) != PyDict_GET_SIZE(skeleton)) return false;
      PyObject *key = nullptr, *child = nullptr;
      for (Py_ssize_t next = 0; PyDict_Next(skeleton, &next, &key, &child);) {
        if (!VisitChild(child, PyDict_GetItemWithError(tree, key))) return false;
      }
      return true;
    }
    if (!PyList_CheckExact(skeleton) && !PyTuple_CheckExact(skeleton)) return tree == Py_None;
    for (Py_ssize_t i = 0; Py_SIZE(tree) == Py_SIZE(skeleton); ++i) {
      if (i == Py_SIZE(skeleton)) return true;
      PyObject* child = PySequence_Fast_GET_ITEM(skeleton, i);
      if (!VisitChild(child, PySequence_Fast_GET_ITEM(tree, i))) break;
    }
    return false;
  }

  bool VisitChild(PyObject* skeleton, PyObject* tree) const {
    if (tree == nullptr) return false;
    Py_INCREF(tree);
    const bool matches = Visit(skeleton, tree);
    Py_DECREF(tree);
    return matches;
  }

  bool Take(PyObject* number, PyObject* leaf) const {
    const Py_ssize_t position = PyLong_AsSsize_t(number);
    if (position < 0 || position >= PyTuple_GET_SIZE(arrays)) return false;
    PyObject* array = leaf;
    if (reinterpret_cast<PyObject*>(Py_TYPE(leaf)) != ready) {
      array = CopyOf(leaf, position);
      if (array == nullptr && PyList_Append(others, number) != 0) return false;
    }
    PyObject* placeholder = PyTuple_GET_ITEM(arrays, position);
    PyTuple_SET_ITEM(arrays, position, Py_NewRef(array != nullptr ? array : leaf));
    Py_DECREF(placeholder);
    return true;
  }

  PyObject* CopyOf(PyObject* leaf, Py_ssize_t position) const {
    if (position >= PyList_GET_SIZE(copies)) return nullptr;
    PyObject* slot = PyList_GET_ITEM(copies, position);
    if (!PyList_Check(slot) || PyList_GET_SIZE(slot) != 2) return nullptr;
    const bool is_same = PyLong_AsVoidPtr(PyList_GET_ITEM(slot, 0)) == leaf;
    return is_same ? PyList_GET_ITEM(slot, 1) : nullptr;
  }
};

PyObject* Gather(PyObject*, PyObject* const* args, Py_ssize_t count) {
  return Guarded([&]() -> py::object {
    if (count != 5 || !PyTuple_Check(args[2]) || !PyList_Check(args[4])) {
      throw py::type_error("Expected a skeleton, a tree, a tuple, a class and a list");
    }
    const py::tuple arrays(PyTuple_GET_SIZE(args[2]));
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(args[2]); ++i) {
      PyTuple_SET_ITEM(arrays.ptr(), i, Py_NewRef(PyTuple_GET_ITEM(args[2], i)));
    }
    const py::list others;
    const Gathering gathering{arrays.ptr(), args[3], args[4], others.ptr()};
    return Checked([&]() -> PyObject* {
      const bool matches = gathering.Visit(args[0], args[1]);
      if (PyErr_Occurred()) return nullptr;
      return matches ? PyTuple_Pack(2, arrays.ptr(), others.ptr()) : Py_NewRef(Py_None);
    });
  });
}

}  // namespace

void BindGathering(py::module_& module) {
  // This is a plain function, because pybind11's dispatch takes longer than a small tree does.
  static PyMethodDef methods[] = {
      {"gather", reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(Gather)), METH_FASTCALL,
       "gather(skeleton, tree, held, ready, copies, /)\n--\n\n"
       "Return `held` with the tree's leaves in it, and the positions of those to convert.\n\n"
       "Returns None if the tree does not have the skeleton's structure."},
      {nullptr, nullptr, 0, nullptr}};
  if (PyModule_AddFunctions(module.ptr(), methods) != 0) throw py::error_already_set();
}

}  // namespace xlaplug::python
