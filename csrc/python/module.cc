#include "net/exit_report.h"
#include "net/relay.h"
#include "python/bindings.h"
#include "python/deferred.h"
#include "python/errors.h"
#include "python/gil.h"

PYBIND11_MODULE(_native, module) {
  using namespace xlaplug;
  using namespace xlaplug::python;
  py::register_local_exception_translator(RaiseException);
  GuardProcessExit();
  StopDeferringAtExit();
  BindLibrary(module);
  BindBuffer(module);
  BindClient(module);
  BindBufferFacts(module);
  BindTransfers(module);
  BindPlainPut(module);
  BindDlpack(module);
  BindReadyQueue(module);
  BindCompiled(module);
  BindLoading(module);
  BindCallable(module);
  BindGathering(module);

  // A relay is never deleted: in a forked child, its destructor would stop the parent's thread.
  py::class_<Relay, std::unique_ptr<Relay, py::nodelete>>(module, "Relay")
      .def(py::init())
      .def("join", &Relay::Join)
      .def("stop", &Relay::Stop);
  module.def("add_exit_report", &AddExitReport);

  // With pickle's default behaviour, a pybind11 object can abort the process.
  for (auto [name, member] : module.attr("__dict__").cast<py::dict>()) {
    if (!PyType_Check(member.ptr())) continue;
    member.attr("__reduce__") = py::cpp_function(
        [](py::handle) {
          throw FailedPrecondition(
              "Clients, devices, executables and buffers cannot be pickled or copied.",
              "Send NumPy arrays, and create a client in each process.");
        },
        py::is_method(member));
  }
}
