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

void Topology::CheckCompiles(const Program& program) const {
  Padded<PJRT_Program> storage;
  auto compiled = api_.Call(XLAPLUG_SLOT(PJRT_Compile), [&](auto& args) {
    args.topology = handle_;
    program.Fill(args, storage);
  });
  api_.Release(XLAPLUG_SLOT(PJRT_Executable_Destroy),
               [&](auto& args) { args.executable = compiled.executable; });
}

}  // namespace xlaplug
