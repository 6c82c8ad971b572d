#include "pjrt/topology.h"

namespace xlaplug {

Topology::Topology(Library& library, const std::string& name, const NamedValues& options)
    : api_(library.Initialized()) {
  const std::vector<PJRT_NamedValue> values = ToPjrt(options);
  auto created = api_.Call(XLAPLUG_SLOT(PJRT_TopologyDescription_Create), [&](auto& args) {
    args.topology_name = name.c_str();
    args.topology_name_size = name.size();
    args.create_options = values.data();
    args.num_options = values.size();
  });
  handle_ = api_.NotNull(created.topology, "topology");
}

Topology::~Topology() {
  api_.Release(XLAPLUG_SLOT(PJRT_TopologyDescription_Destroy),
               [&](auto& args) { args.topology = handle_; });
}

std::vector<std::string> Topology::DeviceKinds() const {
  auto all = api_.Call(XLAPLUG_SLOT(PJRT_TopologyDescription_GetDeviceDescriptions),
                       [&](auto& args) { args.topology = handle_; });
  std::vector<std::string> kinds;
  for (auto* one : api_.CopyHandles(all.descriptions, all.num_descriptions, "description")) {
    auto result = api_.Call(XLAPLUG_SLOT(PJRT_DeviceDescription_Kind),
                            [&](auto& args) { args.device_description = one; });
    kinds.push_back(CopyString(result.device_kind, result.device_kind_size));
  }
  return kinds;
}

}  // namespace xlaplug
