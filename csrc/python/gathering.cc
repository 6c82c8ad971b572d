// Collects the arrays in a model's arguments, and builds its result. In Python, this would take a
// fifth as long as the whole call of a small model.
#include "python/bindings.h"
#include "python/calls.h"
#include "python/errors.h"

namespace xlaplug::python {
namespace {

// The steps describe a tree from its root. A leaf is its position among the arrays. A dict, a list,
// a tuple or None is its class, its size and its children, with a key before each child of a dict.
// They are flat because the last run has pushed them out of the processor's cache.
struct Steps {
  PyObject* tuple;
  Py_ssize_t next = 0;

  PyObject* Next() {
    return next < PyTuple_GET_SIZE(tuple) ? PyTuple_GET_ITEM(tuple, next++) : Py_None;
  }
};

// This and BuildTree use only the plain C API, because hashing a key may run Python code.
struct Gathering {
  Steps steps;
  PyObject* arrays;  // A new tuple, which starts with the arrays that the model holds.
  PyObject* ready;   // The class of the arrays that are on the device.
  PyObject* copies;  // For each position, [the identity of a leaf, its copy on the device] or [].
  PyObject* others;  // This list receives the positions of the leaves that need converting.

  // Returns false if the tree has another structure, or with an exception set.
  bool Visit(PyObject* tree) {
    PyObject* step = steps.Next();
    if (PyLong_CheckExact(step)) return Take(step, tree);
    if (reinterpret_cast<PyObject*>(Py_TYPE(tree)) != step) return false;
    const Py_ssize_t size = PyLong_AsSsize_t(steps.Next());
    if (PyDict_CheckExact(tree)) {
      if (PyDict_GET_SIZE(tree) != size) return false;
      for (Py_ssize_t i = 0; i < size; ++i) {
        if (!VisitChild(PyDict_GetItemWithError(tree, steps.Next()))) return false;
      }
      return true;
    }
    if (!PyList_CheckExact(tree) && !PyTuple_CheckExact(tree)) return tree == Py_None;
    for (Py_ssize_t i = 0; Py_SIZE(tree) == size; ++i) {
      if (i == size) return true;
      if (!VisitChild(PySequence_Fast_GET_ITEM(tree, i))) break;
    }
    return false;
  }

  bool VisitChild(PyObject* tree) {
    if (tree == nullptr) return false;
    Py_INCREF(tree);
    const bool matches = Visit(tree);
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
    if (count != 5 || !PyTuple_Check(args[0]) || !PyTuple_Check(args[2]) ||
        !PyList_Check(args[4])) {
      throw py::type_error("Expected a tuple, a tree, a tuple, a class and a list");
    }
    const py::tuple arrays(PyTuple_GET_SIZE(args[2]));
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(args[2]); ++i) {
      PyTuple_SET_ITEM(arrays.ptr(), i, Py_NewRef(PyTuple_GET_ITEM(args[2], i)));
    }
    const py::list others;
    Gathering gathering{{args[0]}, arrays.ptr(), args[3], args[4], others.ptr()};
    return Checked([&]() -> PyObject* {
      const bool matches = gathering.Visit(args[1]);
      if (PyErr_Occurred()) return nullptr;
      return matches ? PyTuple_Pack(2, arrays.ptr(), others.ptr()) : Py_NewRef(Py_None);
    });
  });
}

// Returns a new reference, or null with an exception set.
PyObject* BuildTree(Steps& steps, PyObject* arrays) {
  PyObject* step = steps.Next();
  if (PyLong_CheckExact(step)) return PyObject_GetItem(arrays, step);
  const Py_ssize_t size = PyLong_AsSsize_t(steps.Next());
  if (PyErr_Occurred()) return nullptr;
  const auto* type = reinterpret_cast<PyTypeObject*>(step);
  if (type == Py_TYPE(Py_None)) return Py_NewRef(Py_None);
  const bool is_dict = type == &PyDict_Type;
  PyObject* tree = is_dict ? PyDict_New() : (type == &PyList_Type ? PyList_New : PyTuple_New)(size);
  for (Py_ssize_t i = 0; tree != nullptr && i < size; ++i) {
    PyObject* key = is_dict ? steps.Next() : nullptr;
    PyObject* child = BuildTree(steps, arrays);
    if (child == nullptr) {
      Py_CLEAR(tree);
    } else if (is_dict) {
      if (PyDict_SetItem(tree, key, child) != 0) Py_CLEAR(tree);
      Py_DECREF(child);
    } else {
      PySequence_Fast_ITEMS(tree)[i] = child;
    }
  }
  return tree;
}

PyObject* Build(PyObject*, PyObject* const* args, Py_ssize_t count) {
  return Guarded([&] {
    if (count != 2 || !PyTuple_Check(args[0])) throw py::type_error("Expected a tuple and arrays");
    Steps steps{args[0]};
    return Checked([&] { return BuildTree(steps, args[1]); });
  });
}

}  // namespace

void BindGathering(py::module_& module) {
  // These are plain functions, because pybind11's dispatch takes longer than a small tree does.
  static PyMethodDef methods[] = {
      {"gather", reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(Gather)), METH_FASTCALL,
       "gather(steps, tree, held, ready, copies, /)\n--\n\n"
       "Return `held` with the tree's leaves in it, and the positions of those to convert.\n\n"
       "Returns None if the tree does not have the structure that the steps describe."},
      {"build_tree", reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(Build)),
       METH_FASTCALL,
       "build_tree(steps, arrays, /)\n--\n\n"
       "Return the tree that the steps describe, with these arrays as its leaves."},
      {nullptr, nullptr, 0, nullptr}};
  if (PyModule_AddFunctions(module.ptr(), methods) != 0) throw py::error_already_set();
}

}  // namespace xlaplug::python
