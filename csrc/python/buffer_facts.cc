// What xlaplug's Python code needs to know about a buffer, beyond its public attributes.
#include "python/bindings.h"
#include "python/buffer.h"

namespace xlaplug::python {

void BindBufferFacts(py::module_& module) {
  // This works even if ml_dtypes lacks the element type.
  module.def("type_text",
             [](py::handle object) { return ToBuffer(object).shape().view().ToString(); });
  module.def("was_donated", [](py::handle object) {
    const Buffer& buffer = ToBuffer(object);
    return !buffer.delete_was_called() && buffer.IsDeleted();
  });
  module.def("spans_processes", [](const Device& device) {
    return device.client->AllDevices().size() > device.client->AddressableDevices().size();
  });
}

}  // namespace xlaplug::python
