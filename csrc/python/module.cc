#include "python/bindings.h"
#include "python/buffer.h"
#include "python/errors.h"
#include "python/gil.h"

PYBIND11_MODULE(_native, module) {
  using namespace xlaplug::python;
  RegisterErrorTranslator();
  GuardProcessExit();
  BindLibrary(module);
  BindBuffer(module);
  BindClient(module);
  BindExecutable(module);
}
