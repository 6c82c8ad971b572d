#include "pjrt/registry.h"
#include "python/bindings.h"
#include "python/gil.h"
#include "python/values.h"

namespace xlaplug::python {

void BindLibrary(py::module_& module) {
  py::class_<Library, std::unique_ptr<Library, py::nodelete>>(module, "Library")
      .def_property_readonly(
          "api_version",
          [](Library& self) { return std::pair(PJRT_API_MAJOR, self.api().minor_version()); })
      .def(
          "initialize", [](Library& self) { self.Initialized(); }, py::call_guard<WithoutGil>())
      .def("attributes",
           [](Library& self) { return ToDict(CallWithoutGil([&] { return self.Attributes(); })); })
      .def("extensions", [](Library& self) {
        std::vector<std::pair<int, size_t>> extensions;
        for (const PJRT_Extension_Base* link : self.api().Extensions()) {
          extensions.emplace_back(ReadEnum(link->type), link->struct_size);
        }
        return extensions;
      });

  module.def("load_library", &LoadLibrary, py::return_value_policy::reference,
             py::call_guard<WithoutGil>());

  module.def("api_version", [] { return std::pair(PJRT_API_MAJOR, PJRT_API_MINOR); });
  module.def("table_size",
             [](uintptr_t table) { return TableSize(*reinterpret_cast<const PJRT_Api*>(table)); });
  module.def("log_calls_to", &Api::LogCallsTo);
}

}  // namespace xlaplug::python
