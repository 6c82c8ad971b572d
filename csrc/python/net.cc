#include <system_error>

#include "net/farewell.h"
#include "net/relay.h"
#include "python/bindings.h"

namespace py = pybind11;

namespace xlaplug::python {

void BindNet(py::module_& module) {
  // Never deleted: in a forked child, the destructor would stop the parent's thread.
  py::class_<Relay, std::unique_ptr<Relay, py::nodelete>>(module, "Relay")
      .def(py::init())
      .def("join", &Relay::Join)
      .def("stop", &Relay::Stop);

  module.def("add_farewell", &AddFarewell);

  py::register_local_exception_translator([](std::exception_ptr thrown) {
    try {
      if (thrown) std::rethrow_exception(thrown);
    } catch (const std::system_error& failure) {
      errno = failure.code().value();
      PyErr_SetFromErrno(PyExc_OSError);
    }
  });
}

}  // namespace xlaplug::python
