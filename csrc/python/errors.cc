#include "python/errors.h"

#include <system_error>

#include "python/calls.h"
#include "python/values.h"

namespace xlaplug::python {
namespace {

void RaiseError(const Error& error) {
  try {
    py::object errors = Import("xlaplug.errors");
    py::object type = errors.attr("_BY_STATUS")[py::int_(static_cast<int>(error.code))];
    if (dynamic_cast<const LoadError*>(&error)) type = errors.attr("LoadError");
    if (dynamic_cast<const SharingError*>(&error)) type = errors.attr("SharingError");
    py::dict fields(py::arg("hint") = ToText(error.hint));
    if (const auto* failure = dynamic_cast<const RankFailure*>(&error)) {
      type = errors.attr("RankFailedError");
      fields["rank"] = failure->rank;
    }
    const py::tuple summary = py::make_tuple(ToText(error.what()));
    const py::object raised =
        Checked([&] { return PyObject_Call(type.ptr(), summary.ptr(), fields.ptr()); });
    if (!error.upstream.empty()) CallMethod(raised, "_quoting", ToText(error.upstream));
    PyErr_SetObject(type.ptr(), raised.ptr());
  } catch (py::error_already_set& failure) {
    failure.restore();
  } catch (const Error&) {
    PyErr_NoMemory();
  }
}

}  // namespace

void RaiseException(std::exception_ptr thrown) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    RaiseError(error);
  } catch (const std::system_error& failure) {
    errno = failure.code().value();
    PyErr_SetFromErrno(PyExc_OSError);
  } catch (py::error_already_set& error) {
    error.restore();
  } catch (const py::builtin_exception& error) {
    error.set_error();
  } catch (const std::bad_alloc&) {
    PyErr_NoMemory();
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_RuntimeError, error.what());
  }
}

}  // namespace xlaplug::python
