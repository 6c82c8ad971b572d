// Compiles and loads programs. executable.cc calls them.
#include "pjrt/executable.h"
#include "python/bindings.h"
#include "python/gil.h"

namespace xlaplug::python {
namespace {

using DescribedShapes = std::vector<std::optional<std::pair<std::string, std::vector<int64_t>>>>;

Shapes ToShapes(const DescribedShapes& described) {
  Shapes shapes;
  for (const auto& entry : described) {
    const ElementType* type = entry ? element_types::FromName(entry->first) : nullptr;
    shapes.push_back(type ? Shape{type, entry->second} : Shape{});
  }
  return shapes;
}

}  // namespace

void BindLoading(py::module_& module) {
  py::class_<LaunchIds, std::shared_ptr<LaunchIds>>(module, "LaunchIds")
      .def(py::init<uint32_t>(), py::arg("first"));

  py::class_<Executable, std::shared_ptr<Executable>>(module, "LoadedExecutable")
      .def("devices", [](const Executable& self) { return self.devices(); })
      .def("compiled", &Executable::compiled, py::return_value_policy::reference_internal)
      .def("device_assignment",
           [](const Executable& self) { return py::bytes(self.DeviceAssignment().value_or("")); })
      .def("set_launch_ids", &Executable::SetLaunchIds)
      .def("set_signature", [](Executable& self, const DescribedShapes& parameters,
                               const DescribedShapes& results, bool donates) {
        self.SetSignature({ToShapes(parameters), ToShapes(results), donates});
      });

  module.def("compile", [](std::vector<Device> devices, std::string_view format,
                           std::string_view code, std::string_view options) {
    return MakeWithoutGil<Executable>(std::move(devices), Program{format, code, options});
  });
  module.def("deserialize",
             [](std::vector<Device> devices, std::string_view bytes, std::string_view options) {
               return MakeWithoutGil<Executable>(std::move(devices), Serialized{bytes, options});
             });
}

}  // namespace xlaplug::python
