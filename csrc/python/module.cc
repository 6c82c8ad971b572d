#include "python/bindings.h"
#include "python/buffer.h"
#include "python/deferred.h"
#include "python/errors.h"
#include "python/gil.h"

PYBIND11_MODULE(_native, module) {
  using namespace xlaplug::python;
  RegisterErrorTranslator();
  GuardProcessExit();
  StopDeferringAtExit();
  BindLibrary(module);
  BindBuffer(module);
  BindClient(module);
  BindTransfers(module);
  BindDlpack(module);
  BindWaiting(module);
  BindCompiled(module);
  BindExecutable(module);
  BindNet(module);

  // With pickle's default behaviour, a pybind11 object can abort the process.
  for (auto [name, member] : module.attr("__dict__").cast<pybind11::dict>()) {
    if (!PyType_Check(member.ptr())) continue;
    member.attr("__reduce__") = pybind11::cpp_function(
        [](pybind11::handle) {
          throw xlaplug::FailedPrecondition(
              "Clients, devices, executables and buffers cannot be pickled or copied.",
              "Send NumPy arrays, and create a client in each process.");
        },
        pybind11::is_method(member));
  }
}
