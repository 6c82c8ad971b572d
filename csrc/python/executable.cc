#include "pjrt/executable.h"

#include "pjrt/dynamic_sizes.h"
#include "python/arrays.h"
#include "python/bindings.h"
#include "python/buffer.h"
#include "python/calls.h"
#include "python/errors.h"
#include "python/gil.h"
#include "python/waiting.h"

namespace xlaplug::python {
namespace {

// The base class of xlaplug.Executable. The call runs in C++, and uses the subclass's `_to_array`
// and `_on_device` only for the arguments that need them.
struct Callable {
  std::shared_ptr<Executable> executable;
};

// Does what self.cast does, but without its three lookups in tables of types.
const Executable& ExecutableOf(py::handle self) {
  const auto slot = reinterpret_cast<py::detail::instance*>(self.ptr())->get_value_and_holder();
  if (!slot.holder_constructed()) throw py::type_error("Create executables with Client.compile");
  return *slot.value_ptr<Callable>()->executable;
}

// `arrays` keeps alive the memory that the result points to.
HostArray ToHostArgument(py::handle self, size_t index, py::handle value,
                         Scratch::List<py::array>& arrays) {
  arrays.push_back(IsPlainArray(value) ? py::reinterpret_borrow<py::array>(value)
                                       : py::array(CallMethod(self, "_to_array", index, value)));
  return ToHostArray(arrays.back());
}

inline void SetArgument(Argument& argument, py::handle self, size_t index, py::handle value,
                        Scratch::List<py::array>& arrays) {
  argument.buffer = AsBuffer(value);
  if (argument.buffer == nullptr) argument.host = ToHostArgument(self, index, value, arrays);
}

Scratch::List<Buffer> Run(const Executable& executable, const Scratch::List<Argument>& arguments,
                          Scratch& scratch) {
  Executable::LaunchResult launched =
      CallWithoutGil([&] { return executable.Execute(arguments, scratch); });
  for (size_t i = 0; i < launched.events.size(); ++i) {
    Wait(launched.events[i], executable.devices()[i]);
  }
  if (!launched.has_dynamic_sizes) return std::move(launched.results);
  for (const Buffer& result : launched.results) Wait(result);
  return CallWithoutGil(
      [&] { return ResolveSizes(launched.results, executable.devices().size(), scratch); });
}

py::tuple WrapBuffers(Buffer* first, size_t count, size_t stride) {
  py::tuple wrapped(count);
  for (size_t i = 0; i < count; ++i) {
    PyTuple_SET_ITEM(wrapped.ptr(), i, WrapBuffer(std::move(first[i * stride])).release().ptr());
  }
  return wrapped;
}

py::object CallExecutable(py::handle self, py::handle args) {
  const Executable* executable = &ExecutableOf(self);
  if (const size_t devices = executable->devices().size(); devices > 1) {
    throw InvalidArgument(
        "The program runs on " + std::to_string(devices) + " devices.",
        "Call exe.run_per_device, with one array for each device in each argument.");
  }
  const size_t count = PyTuple_GET_SIZE(args.ptr());
  Scratch scratch;
  auto arguments = scratch.Make<Argument>(count);
  auto arrays = scratch.Reserve<py::array>(count);
  const Buffer* first_buffer = nullptr;
  for (size_t i = 0; i < count; ++i) {
    SetArgument(arguments[i], self, i, PyTuple_GET_ITEM(args.ptr(), i), arrays);
    if (first_buffer == nullptr) first_buffer = arguments[i].buffer;
  }

  std::shared_ptr<Executable> on_other_device;
  const Device& home = executable->devices().front();
  if (first_buffer != nullptr && first_buffer->device().handle != home.handle &&
      first_buffer->device().client == home.client) {
    on_other_device = CallMethod(self, "_on_device", Device(first_buffer->device()))
                          .cast<std::shared_ptr<Executable>>();
    executable = on_other_device.get();
  }

  auto results = Run(*executable, arguments, scratch);
  return WrapBuffers(results.data(), results.size(), 1);
}

PyObject* CallSlot(PyObject* self, PyObject* args, PyObject* keywords) {
  return Guarded([&] {
    if (keywords != nullptr && PyDict_GET_SIZE(keywords) != 0) {
      throw InvalidArgument("A program's parameters have no names.",
                            "Pass its arguments in order.");
    }
    return CallExecutable(self, args);
  });
}

py::tuple RunPerDevice(py::handle self, const py::args& args) {
  const Executable& executable = *self.cast<Callable&>().executable;
  const size_t devices = executable.devices().size(), count = args.size();
  Scratch scratch;
  auto arguments = scratch.Make<Argument>(devices * count);
  auto arrays = scratch.Reserve<py::array>(devices * count);
  // Lists are copied to tuples, because another thread could change them while the GIL is released.
  auto held = scratch.Reserve<py::tuple>(count);
  for (size_t i = 0; i < count; ++i) {
    const py::handle given = PyTuple_GET_ITEM(args.ptr(), i);
    if (PyTuple_Check(given.ptr()) || PyList_Check(given.ptr())) {
      held.emplace_back(py::reinterpret_borrow<py::object>(given));
    }
    if (held.size() != i + 1 || held.back().size() != devices) {
      throw InvalidArgument(
          ArgumentName(i) + " is not a list of " + std::to_string(devices) + " arrays.",
          "Pass one for each of exe.devices, in that order.");
    }
    for (size_t device = 0; device < devices; ++device) {
      SetArgument(arguments[device * count + i], self, i,
                  PyTuple_GET_ITEM(held.back().ptr(), device), arrays);
    }
  }

  auto results = Run(executable, arguments, scratch);
  const size_t width = results.size() / devices;
  py::tuple by_result(width);
  for (size_t i = 0; i < width; ++i) by_result[i] = WrapBuffers(&results[i], devices, width);
  return by_result;
}

}  // namespace

void BindCallable(py::module_& module) {
  py::class_<Callable>(module, "Callable", py::custom_type_setup([](PyHeapTypeObject* type) {
                         type->ht_type.tp_call = CallSlot;
                       }))
      .def(py::init<std::shared_ptr<Executable>>(), py::arg("loaded").none(false))
      .def("run_per_device", RunPerDevice,
           "Run on all of `devices`. Each argument is a list with one array for each device.\n\n"
           "Returns a tuple of results, each of which is a tuple with one Buffer for each device. "
           "Raises InvalidArgumentError if an argument has the wrong length, shape or device.");
}

}  // namespace xlaplug::python
