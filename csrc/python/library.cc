#include <pybind11/stl.h>

#include "pjrt/registry.h"
#include "pjrt/topology.h"
#include "python/bindings.h"
#include "python/gil.h"
#include "python/values.h"

namespace py = pybind11;

namespace xlaplug::python {

void BindLibrary(py::module_& module) {
  py::class_<Library, std::unique_ptr<Library, py::nodelete>>(module, "Library")
      .def_property_readonly(
          "api_version",
          [](Library& self) { return std::pair(PJRT_API_MAJOR, self.api().minor_version()); })
      .def(
          "initialize", [](Library& self) { self.Initialized(); }, py::call_guard<WithoutGil>())
      .def("attributes",
           [](Library& self) {
             return ToDict([&] {
               WithoutGil released;
               return self.Attributes();
             }());
           })
      .def("extensions", [](Library& self) {
        std::vector<std::pair<int, size_t>> extensions;
        for (auto [id, size] : self.Extensions()) extensions.emplace_back(id, size);
        return extensions;
      });

  module.def("load_library", &LoadLibrary, py::return_value_policy::reference,
             py::call_guard<WithoutGil>());

  module.def("api_version", [] { return std::pair(PJRT_API_MAJOR, PJRT_API_MINOR); });
  module.def("announce_calls", &Api::AnnounceCallsOn);

  py::class_<Topology, std::shared_ptr<Topology>>(module, "Topology")
      .def(py::init([](Library& library, const std::string& name, const py::dict& options) {
        return MakeWithoutGil<Topology>(library, name, ToNamedValues(options));
      }))
      .def(
          "check_compiles",
          [](Topology& self, std::string_view code, std::string_view compile_options) {
            self.CheckCompiles({code, compile_options});
          },
          py::call_guard<WithoutGil>());
}

}  // namespace xlaplug::python
