// Creates buffers from arrays and from other buffers.
#include "pjrt/upload.h"
#include "python/arrays.h"
#include "python/bindings.h"
#include "python/buffer.h"
#include "python/deferred.h"
#include "python/gil.h"

namespace xlaplug::python {
namespace {

// `memory` is not a Memory*, because pybind11 would take a microsecond to recognize None.
Destination ToDestination(const Device& device, py::handle memory) {
  return {device, memory.is_none() ? nullptr : memory.cast<const Memory&>().handle};
}

py::object Put(py::array array, const Device& device, py::handle memory) {
  const HostArray host = ToHostArray(array);
  const Destination target = ToDestination(device, memory);
  return WrapBuffer(CallWithoutGil([&] { return CopyFromHost(target, host); }));
}

py::object Share(py::array array, const Device& device, py::handle memory) {
  const HostArray host = ToHostArray(array);
  const std::shared_ptr<void> owner = KeepAlive(array);
  const Destination target = ToDestination(device, memory);
  return WrapBuffer(CallWithoutGil([&] { return ShareFromHost(target, host, owner); }));
}

py::object Copy(py::handle source, const Device& device, py::handle memory) {
  const Buffer& buffer = ToBuffer(source);
  const Destination target = ToDestination(device, memory);
  return WrapBuffer(CallWithoutGil([&] { return buffer.CopyTo(target); }));
}

}  // namespace

void BindTransfers(py::module_& module) {
  module.def("put", Put);
  module.def("share", Share);
  module.def("copy", Copy);
}

}  // namespace xlaplug::python
