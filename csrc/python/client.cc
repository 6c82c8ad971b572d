#include "pjrt/device.h"
#include "pjrt/extensions.h"
#include "pjrt/ffi.h"
#include "python/bindings.h"
#include "python/gil.h"
#include "python/store.h"
#include "python/values.h"

namespace xlaplug::python {
namespace {

// Binds a class whose objects a client owns. Two objects are equal if their handles are.
template <typename T>
py::class_<T> BindOwned(py::module_& module, const char* name, const char* doc) {
  py::class_<T> type(module, name, doc);
  type.attr("__module__") = "xlaplug";
  type.def_property_readonly("id", &T::Id, "The number that the plugin gives it.")
      .def_property_readonly(
          "kind", [](const T& self) { return ToText(self.Kind()); },
          "The plugin's name for its kind.")
      .def(
          "__eq__",
          [](const T& self, const T& other) {
            return self.client == other.client && self.handle == other.handle;
          },
          py::is_operator())
      .def("__hash__", [](const T& self) { return reinterpret_cast<intptr_t>(self.handle); })
      .def("__repr__", [name](const T& self) {
        return py::str("<xlaplug.{} {} {}>").format(name, ToText(self.Kind()), self.Id());
      });
  return type;
}

template <auto list>
std::vector<Device> ListDevices(const std::shared_ptr<Client>& client) {
  std::vector<Device> devices;
  for (PJRT_Device* handle : ((*client).*list)()) devices.push_back({client, handle});
  return devices;
}

}  // namespace

void BindClient(py::module_& module) {
  BindOwned<Memory>(module, "Memory", "A memory space that a device can address.");

  BindOwned<Device>(module, "Device",
                    "A device of a client. `Client.devices` lists those of this process.")
      .def_property_readonly("process_index", &Device::ProcessIndex, "The index of its process.")
      .def_property_readonly("local_hardware_id", &Device::LocalHardwareId,
                             "Its index on its host.")
      .def_property_readonly(
          "attributes", [](const Device& self) { return ToDict(self.Attributes()); },
          "The plugin's facts about the device, as a dict.")
      .def_property_readonly("memories", &Device::Memories, "The memory spaces that it can use.")
      .def_property_readonly("default_memory", &Device::DefaultMemory,
                             "The Memory for new buffers.")
      .def(
          "memory_stats",
          [](const Device& self) {
            return ToDict(CallWithoutGil([&] { return self.MemoryStats(); }));
          },
          "Return the allocator's statistics as a dict, or None if the plugin keeps none.");

  py::class_<Client, std::shared_ptr<Client>>(module, "Client")
      .def(py::init([](Library& library, const py::dict& options, py::object bridge,
                       std::string allocator_options, int dlpack_device_type) {
             return MakeWithoutGil<Client>(
                 library, ToNamedValues(options), ToStore(std::move(bridge)),
                 ClientTraits{std::move(allocator_options), dlpack_device_type});
           }),
           py::arg("library"), py::arg("options"), py::arg("bridge"),
           py::arg("allocator_options") = "", py::arg("dlpack_device_type") = 0)
      .def("platform_name", [](const Client& self) { return ToText(self.PlatformName()); })
      .def("platform_version", [](const Client& self) { return ToText(self.PlatformVersion()); })
      .def("process_index", &Client::ProcessIndex)
      .def("check_ffi_support", [](const Client& self) { self.api().Require(kRegisterHandler); })
      .def(
          "register_ffi_handler",
          [](const Client& self, std::string_view name, uintptr_t handler) {
            RegisterFfiHandler(self, name, reinterpret_cast<void*>(handler));
          },
          py::call_guard<WithoutGil>())
      .def(
          "ffi_versions",
          [](const Client& self, uintptr_t handler) {
            const FfiVersions versions = QueryFfiVersions(self, reinterpret_cast<void*>(handler));
            return std::pair(versions.handler, versions.plugin);
          },
          py::call_guard<WithoutGil>())
      .def("devices", ListDevices<&Client::AddressableDevices>)
      .def("all_devices", ListDevices<&Client::AllDevices>);

  module.def("capsule_address", [](const py::capsule& capsule) {
    return reinterpret_cast<uintptr_t>(capsule.get_pointer());
  });
}

}  // namespace xlaplug::python
