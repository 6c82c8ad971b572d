#include "pjrt/compiled.h"

#include "python/bindings.h"
#include "python/gil.h"
#include "python/values.h"

namespace xlaplug::python {

void BindCompiled(py::module_& module) {
  py::class_<Topology, std::shared_ptr<Topology>>(module, "Topology")
      .def(py::init([](Library& library, const std::string& name, const py::dict& options) {
        return MakeWithoutGil<Topology>(library, name, ToNamedValues(options));
      }))
      .def("device_kinds", &Topology::DeviceKinds)
      .def(
          "compile",
          [](const Topology& self, std::string_view format, std::string_view code,
             std::string_view options) {
            return MakeWithoutGil<Compiled>(self, Program{format, code, options});
          },
          py::keep_alive<0, 1>());

  py::class_<Compiled, std::shared_ptr<Compiled>>(module, "Compiled")
      .def("name", [](const Compiled& self) { return ToText(self.Name().value_or("")); })
      .def("result_types",
           [](const Compiled& self) -> std::optional<py::list> {
             const auto shapes = CallWithoutGil([&] { return self.OutputShapes(); });
             if (!shapes) return std::nullopt;
             py::list types;
             for (const Shape& shape : *shapes) {
               types.append(shape.type ? py::cast(std::pair(shape.type->name, shape.dims))
                                       : py::none());
             }
             return types;
           })
      .def("optimized_program",
           [](const Compiled& self) -> std::optional<py::tuple> {
             const auto program = CallWithoutGil([&] { return self.OptimizedProgram(); });
             if (!program) return std::nullopt;
             return py::make_tuple(ToText(program->first), py::bytes(program->second));
           })
      .def("cost_analysis",
           [](const Compiled& self) {
             return ToDict(CallWithoutGil([&] { return self.CostAnalysis(); }));
           })
      .def("memory_use",
           [](const Compiled& self) {
             return ToDict(CallWithoutGil([&] { return self.MemoryUse(); }));
           })
      .def("serialize", [](const Compiled& self) {
        return py::bytes(CallWithoutGil([&] { return self.Serialize(); }));
      });
}

}  // namespace xlaplug::python
