// Implements PJRT's compile and execute calls with a backend's Program.
#pragma once

#include "xlaplug/sdk/objects.h"

namespace xlaplug::sdk {

inline void Compile(PJRT_Client_Compile_Args& args) {
  const CompileOptions options({args.compile_options, args.compile_options_size});
  const int64_t present = args.client->devices.size();
  if (options.replicas < 1 || options.partitions < 1 ||
      options.replicas > present / options.partitions) {
    throw InvalidArgument("The client has " + std::to_string(present) +
                          " device(s). Compile for that many replicas and partitions, or fewer.");
  }
  auto compiled = std::make_shared<Compiled>();
  compiled->replicas = options.replicas;
  compiled->partitions = options.partitions;
  const size_t count = compiled->replicas * compiled->partitions;
  if (!options.device_ids.empty() && options.device_ids.size() != count) throw MalformedOptions();
  compiled->is_portable = count == 1 && options.device_ids.empty();
  for (size_t i = 0; i < count; ++i) {
    compiled->devices.push_back(
        args.client->Find(options.device_ids.empty() ? i : options.device_ids[i]));
  }
  const PJRT_Program& source = *args.program;
  compiled->program = args.client->backend->Compile({source.format, source.format_size},
                                                    {source.code, source.code_size}, options);
  if (!compiled->program) throw Error(PJRT_Error_Code_INTERNAL, "Compile returned no program.");
  for (const Shape& shape : compiled->program->ResultShapes()) {
    compiled->types.push_back(shape.type);
    compiled->dims.insert(compiled->dims.end(), shape.dims.begin(), shape.dims.end());
    compiled->ranks.push_back(shape.dims.size());
  }
  args.executable = new PJRT_LoadedExecutable(compiled);
}

inline Compiled& WithShapes(PJRT_Executable* executable) {
  Compiled& compiled = *executable->compiled;
  if (compiled.types.size() == compiled.program->ResultCount()) return compiled;
  throw Unimplemented("The program does not implement ResultShapes.");
}

inline void SerializeAssignment(PJRT_LoadedExecutable_GetDeviceAssignment_Args& args) {
  const auto varint = [](uint64_t value) {
    std::string bytes;
    for (; value > 0x7F; value >>= 7) bytes += static_cast<char>(value | 0x80);
    return bytes + static_cast<char>(value);
  };
  const Compiled& compiled = *args.executable->compiled;
  auto* proto =
      new std::string("\x08" + varint(compiled.replicas) + "\x10" + varint(compiled.partitions));
  for (size_t partition = 0; partition < compiled.partitions; ++partition) {
    std::string ids;
    for (size_t i = partition; i < compiled.devices.size(); i += compiled.partitions) {
      ids += "\x08" + varint(compiled.devices[i]->description.id);
    }
    *proto += "\x1a" + varint(ids.size()) + ids;
  }
  args.serialized_bytes = proto->data();
  args.serialized_bytes_size = proto->size();
  args.serialized_device_assignment = reinterpret_cast<PJRT_DeviceAssignmentSerialized*>(proto);
  args.serialized_device_assignment_deleter = [](auto* held) {
    delete reinterpret_cast<std::string*>(held);
  };
}

inline std::vector<PJRT_Device*> DevicesToRunOn(const Compiled& compiled, PJRT_Device* chosen) {
  if (chosen == nullptr) return compiled.devices;
  const auto& allowed =
      compiled.is_portable ? compiled.devices[0]->client->devices : compiled.devices;
  if (std::find(allowed.begin(), allowed.end(), chosen) != allowed.end()) return {chosen};
  throw InvalidArgument("The program was not compiled for execute_device. Use one of its devices.");
}

inline void Execute(PJRT_LoadedExecutable_Execute_Args& args) {
  if (args.executable->deleted) throw InvalidArgument("The executable has been deleted.");
  const Compiled& compiled = *args.executable->compiled;
  const auto devices = DevicesToRunOn(compiled, args.execute_device);
  if (args.num_devices != devices.size()) throw InvalidArgument("Give arguments for each device.");

  // Everything is checked before any device starts.
  std::vector<std::vector<Array>> arrays(devices.size());
  for (size_t row = 0; row < devices.size(); ++row) {
    for (size_t i = 0; i < args.num_args; ++i) {
      PJRT_Buffer* argument = args.argument_lists[row][i];
      if (argument->device != devices[row])
        throw InvalidArgument("An argument is on another device.");
      arrays[row].emplace_back(argument->Get()).ready.Await();
    }
  }
  for (size_t row = 0; row < devices.size(); ++row) {
    arrays[row] = compiled.program->Execute(devices[row]->description.id, arrays[row]);
    if (arrays[row].size() != compiled.program->ResultCount()) {
      throw Error(PJRT_Error_Code_INTERNAL, "Execute did not return ResultCount arrays.");
    }
  }
  for (size_t row = 0; row < devices.size(); ++row) {
    Event all;
    for (size_t i = 0; i < arrays[row].size(); ++i) {
      if (args.device_complete_events) all = all.And(arrays[row][i].ready);
      args.output_lists[row][i] = new PJRT_Buffer(devices[row], arrays[row][i]);
    }
    if (args.device_complete_events) args.device_complete_events[row] = new PJRT_Event(all);
  }
}

}  // namespace xlaplug::sdk
