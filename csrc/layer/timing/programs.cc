#include "layer/timing/programs.h"

#include "layer/json.h"

namespace xlaplug::layer {
namespace {

// Compilers and frameworks give these names to unrelated programs.
bool IsGenericName(std::string_view name) {
  for (const std::string_view generic : {"", "main", "module", "program", "jit__lambda",
                                         "jit__lambda_", "jit__unknown", "jit_wrapped"}) {
    if (name == generic) return true;
  }
  return name.rfind("SyncTensorsGraph", 0) == 0;
}

}  // namespace

uint16_t ProgramOf(Timeline& timeline, const Plugin& plugin, PJRT_Executable* executable,
                   std::string_view code) {
  const auto with_executable = [&](auto& args) { args.executable = executable; };
  const auto named = executable
                         ? plugin.TryCall(XLAPLUG_SLOT(PJRT_Executable_Name), with_executable)
                         : std::nullopt;
  const std::string name =
      named ? CopyString(named->executable_name, named->executable_name_size) : "";
  size_t variant = 0;
  if (IsGenericName(name)) {
    // Unlike the code, a fingerprint is the same after a program is saved and loaded.
    const auto known =
        executable ? plugin.TryCall(XLAPLUG_SLOT(PJRT_Executable_Fingerprint), with_executable)
                   : std::nullopt;
    if (known && known->executable_fingerprint && known->executable_fingerprint_size != 0) {
      code = {known->executable_fingerprint, known->executable_fingerprint_size};
    }
    variant = std::hash<std::string_view>()(code);
  }
  return timeline.ProgramOf("\"owner\": " + std::to_string(plugin.number) + ", \"name\": " +
                            Quoted(name) + ", \"variant\": " + std::to_string(variant));
}

uint16_t DeviceOf(Timeline& timeline, const Plugin& plugin, PJRT_Device* device, size_t row) {
  const auto found = device ? plugin.TryCall(XLAPLUG_SLOT(PJRT_Device_GetDescription),
                                             [&](auto& args) { args.device = device; })
                            : std::nullopt;
  const auto describe = [&](auto slot) {
    const auto fill = [&](auto& args) { args.device_description = found->device_description; };
    return found ? plugin.TryCall(slot, fill) : std::nullopt;
  };
  const auto id = describe(XLAPLUG_SLOT(PJRT_DeviceDescription_Id));
  const auto kind = describe(XLAPLUG_SLOT(PJRT_DeviceDescription_Kind));
  const bool has_id = id && id->id >= 0;
  return timeline.DeviceOf(
      "\"owner\": " + std::to_string(plugin.number) + ", \"id\": " +
      std::to_string(has_id ? id->id : row) + ", \"has_id\": " + (has_id ? "true" : "false") +
      ", \"kind\": " + Quoted(kind ? CopyString(kind->device_kind, kind->device_kind_size) : ""));
}

std::shared_ptr<const Placement> Place(Timeline& timeline, const Plugin& plugin,
                                       PJRT_LoadedExecutable* loaded, std::string_view code) {
  const auto placement = std::make_shared<Placement>();
  const auto inner = plugin.TryCall(XLAPLUG_SLOT(PJRT_LoadedExecutable_GetExecutable),
                                    [&](auto& args) { args.loaded_executable = loaded; });
  PJRT_Executable* executable = inner ? inner->executable : nullptr;
  placement->program = ProgramOf(timeline, plugin, executable, code);
  if (executable != nullptr) {
    const auto count = plugin.TryCall(XLAPLUG_SLOT(PJRT_Executable_NumOutputs),
                                      [&](auto& args) { args.executable = executable; });
    placement->result_count = count ? count->num_outputs : 0;
    plugin.Destroy(XLAPLUG_INDEX(PJRT_Executable_Destroy), executable);
  }
  const auto placed = plugin.TryCall(XLAPLUG_SLOT(PJRT_LoadedExecutable_AddressableDevices),
                                     [&](auto& args) { args.executable = loaded; });
  for (size_t row = 0; placed && row < placed->num_addressable_devices; ++row) {
    placement->devices.push_back(DeviceOf(timeline, plugin, placed->addressable_devices[row], row));
  }
  timeline.SetPlacement(loaded, placement);
  return placement;
}

}  // namespace xlaplug::layer
