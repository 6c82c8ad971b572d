#include "pjrt/executable.h"

#include <pybind11/stl.h>

#include "python/arrays.h"
#include "python/bindings.h"
#include "python/buffer.h"
#include "python/calls.h"
#include "python/errors.h"
#include "python/gil.h"
#include "python/values.h"

namespace py = pybind11;

namespace xlaplug::python {
namespace {

using DescribedShapes = std::vector<std::optional<std::pair<std::string, std::vector<int64_t>>>>;

// The base of xlaplug.Executable. It makes the call in C++, and turns to the subclass's
// `_to_array` and `_on_device` only for the arguments that need them.
struct Callable {
  std::shared_ptr<Executable> executable;
};

Executable::Shapes ToShapes(const DescribedShapes& described) {
  Executable::Shapes shapes;
  for (const auto& entry : described) {
    const ElementType* type = entry ? ElementTypeNamed(entry->first) : nullptr;
    shapes.push_back(type ? std::make_shared<const Shape>(Shape{type, entry->second}) : nullptr);
  }
  return shapes;
}

py::object CallExecutable(py::handle self, py::handle args) {
  const Executable* executable = self.cast<Callable&>().executable.get();
  const size_t count = PyTuple_GET_SIZE(args.ptr());
  std::vector<Argument> arguments(count);
  std::vector<py::array> arrays;
  const Device* first_device = nullptr;
  for (size_t i = 0; i < count; ++i) {
    py::handle value = PyTuple_GET_ITEM(args.ptr(), i);
    if (const Buffer* buffer = arguments[i].buffer = AsBuffer(value)) {
      if (first_device == nullptr) first_device = &buffer->device();
      continue;
    }
    arrays.push_back(IsPlainArray(value) ? py::reinterpret_borrow<py::array>(value)
                                         : py::array(CallMethod(self, "_to_array", i, value)));
    arguments[i].host = ToHostArray(arrays.back());
  }

  std::shared_ptr<Executable> on_other_device;
  if (first_device != nullptr && first_device->handle != executable->device().handle &&
      first_device->client == executable->device().client) {
    on_other_device =
        CallMethod(self, "_on_device", Device(*first_device)).cast<std::shared_ptr<Executable>>();
    executable = on_other_device.get();
  }

  std::vector<Buffer> outputs = [&] {
    WithoutGil released;
    return executable->Execute(arguments);
  }();
  py::tuple results(outputs.size());
  for (size_t i = 0; i < outputs.size(); ++i) {
    PyTuple_SET_ITEM(results.ptr(), i, WrapBuffer(std::move(outputs[i])).release().ptr());
  }
  return std::move(results);
}

PyObject* CallSlot(PyObject* self, PyObject* args, PyObject* keywords) {
  return Guarded([&] {
    if (keywords != nullptr && PyDict_GET_SIZE(keywords) != 0) {
      throw InvalidArgument("A program's parameters have no names. Pass its arguments in order.");
    }
    return CallExecutable(self, args);
  });
}

}  // namespace

void BindExecutable(py::module_& module) {
  py::class_<Executable, std::shared_ptr<Executable>>(module, "LoadedExecutable")
      .def(py::init([](const Device& device, std::string_view code, std::string_view options) {
        return MakeWithoutGil<Executable>(device, Program{code, options});
      }))
      .def("optimized_program",
           [](const Executable& self) -> std::optional<py::tuple> {
             auto program = [&] {
               WithoutGil released;
               return self.OptimizedProgram();
             }();
             if (!program) return std::nullopt;
             return py::make_tuple(ToText(program->first), py::bytes(program->second));
           })
      .def("set_signature",
           [](Executable& self, const DescribedShapes& parameters, const DescribedShapes& results) {
             self.SetSignature(ToShapes(parameters), ToShapes(results));
           });

  py::class_<Callable>(module, "Callable", py::custom_type_setup([](PyHeapTypeObject* type) {
                         type->ht_type.tp_call = CallSlot;
                       }))
      .def(py::init<std::shared_ptr<Executable>>(), py::arg("loaded").none(false));
}

}  // namespace xlaplug::python
