#include "net/exit_report.h"
#include "net/relay.h"
#include "python/bindings.h"

namespace py = pybind11;

namespace xlaplug::python {

void BindNet(py::module_& module) {
  // A relay is never deleted: in a forked child, its destructor would stop the parent's thread.
  py::class_<Relay, std::unique_ptr<Relay, py::nodelete>>(module, "Relay")
      .def(py::init())
      .def("join", &Relay::Join)
      .def("stop", &Relay::Stop);

  module.def("add_farewell", &AddExitReport);
}

}  // namespace xlaplug::python
