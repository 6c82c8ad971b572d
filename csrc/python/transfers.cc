// Making buffers from arrays and from other buffers.
#include "pjrt/upload.h"
#include "python/arrays.h"
#include "python/bindings.h"
#include "python/buffer.h"
#include "python/deferred.h"
#include "python/gil.h"

namespace py = pybind11;

namespace xlaplug::python {
namespace {

// Not a Memory* parameter, for which pybind11 takes a microsecond to recognize None.
Place PlaceOf(const Device& device, py::handle memory) {
  return {device, memory.is_none() ? nullptr : memory.cast<const Memory&>().handle};
}

py::object Put(py::array array, const Device& device, py::handle memory) {
  const HostArray host = ToHostArray(array);
  const Place place = PlaceOf(device, memory);
  return WrapBuffer(Unlocked([&] { return CopyFromHost(place, host); }));
}

py::object Share(py::array array, const Device& device, py::handle memory) {
  const HostArray host = ToHostArray(array);
  const std::shared_ptr<void> owner = KeepAlive(array);
  const Place place = PlaceOf(device, memory);
  return WrapBuffer(Unlocked([&] { return ShareFromHost(place, host, owner); }));
}

py::object Copy(py::handle source, const Device& device, py::handle memory) {
  const Buffer& buffer = ToBuffer(source);
  const Place place = PlaceOf(device, memory);
  return WrapBuffer(Unlocked([&] { return buffer.CopyTo(place); }));
}

}  // namespace

void BindTransfers(py::module_& module) {
  module.def("put", Put);
  module.def("share", Share);
  module.def("copy", Copy);
}

}  // namespace xlaplug::python
