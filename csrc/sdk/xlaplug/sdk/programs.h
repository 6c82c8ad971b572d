// Implements PJRT's calls that compile, serialize and load a backend's Program.
#pragma once

#include "xlaplug/sdk/attributes.h"
#include "xlaplug/sdk/execution.h"
#include "xlaplug/sdk/optimized_program.h"

namespace xlaplug::sdk {
namespace detail {

inline constexpr std::string_view kMemoryKind = "device";

// This process's devices are preferred, since a program must have one of them to run here.
inline const std::vector<PJRT_Device*>& DefaultDevices(const PJRT_Client& client, int64_t replicas,
                                                       int64_t partitions) {
  const int64_t present = client.all_devices.size();
  if (replicas < 1 || partitions < 1 || replicas > present / partitions) {
    throw InvalidArgument("The client has " + std::to_string(present) +
                          " device(s). Compile for that many replicas and partitions, or fewer.");
  }
  const bool fits = static_cast<size_t>(replicas * partitions) <= client.devices.size();
  return fits ? client.devices : client.all_devices;
}

inline std::shared_ptr<Compiled> Place(const PJRT_Client& client, CompileOptions& options) {
  const auto& defaults = DefaultDevices(client, options.replicas, options.partitions);
  auto compiled = std::make_shared<Compiled>();
  compiled->replicas = options.replicas;
  compiled->partitions = options.partitions;
  compiled->platform = client.name;
  compiled->options = options.serialized;
  const std::vector<int64_t>& ids = options.device_ids;
  const size_t count = compiled->replicas * compiled->partitions;
  if (!ids.empty() && ids.size() != count) throw MalformedOptions();
  compiled->is_portable = count == 1 && ids.empty();
  for (size_t i = 0; i < count; ++i) {
    PJRT_Device* device = ids.empty() ? defaults[i] : client.Find(ids[i]);
    compiled->assignment.push_back(device);
    options.placed_ids.push_back(device->description.id);
    if (device->IsLocal()) compiled->devices.push_back(device);
  }
  return compiled;
}

inline void CheckDetails(const Compiled& compiled) {
  const auto require = [](bool is_met, const std::string& message) {
    if (!is_met) throw Error(PJRT_Error_Code_INTERNAL, message);
  };
  const ProgramDetails& details = compiled.details;
  const size_t count = details.parameters ? details.parameters->size() : 0;
  require(!details.parameters || compiled.results.size() == compiled.program->ResultCount(),
          "A program that describes its parameters must implement ResultShapes too.");
  for (size_t index : details.donated) {
    require(index < count, "The donated parameter " + std::to_string(index) + " is not described.");
  }
  if (details.parameter_shardings.empty() && details.result_shardings.empty()) return;
  require(details.parameters && details.parameter_shardings.size() == count &&
              details.result_shardings.size() == compiled.results.size(),
          "Describe the parameters, and give a sharding for each parameter and each result.");
}

inline void Adopt(Compiled& compiled, std::unique_ptr<Program> program) {
  if (!program) throw Error(PJRT_Error_Code_INTERNAL, "The backend returned no program.");
  compiled.program = std::move(program);
  compiled.results = compiled.program->ResultShapes();
  for (const Shape& shape : compiled.results) {
    compiled.types.push_back(shape.type);
    compiled.dims.insert(compiled.dims.end(), shape.dims.begin(), shape.dims.end());
    compiled.ranks.push_back(shape.dims.size());
    compiled.memory_kinds.push_back(kMemoryKind.data());
    compiled.memory_kind_sizes.push_back(kMemoryKind.size());
  }
  compiled.details = compiled.program->DescribeProgram();
  CheckDetails(compiled);
  compiled.costs = ToNamedValues(compiled.details.costs);
}

// A serialized executable is this line, and then a message with the fields below.
inline constexpr std::string_view kSerializedHeader = "xlaplug sdk executable 1\n";
enum SerializedField { kSavedPlatform = 1, kSavedOptions, kSavedFingerprint, kSavedProgram };

inline void Serialize(PJRT_Executable_Serialize_Args& args) {
  const Compiled& compiled = *args.executable->compiled;
  std::string bytes(kSerializedHeader);
  bytes += BytesField(kSavedPlatform, compiled.platform) +
           BytesField(kSavedOptions, compiled.options) +
           BytesField(kSavedFingerprint, compiled.fingerprint);
  bytes += BytesField(kSavedProgram, compiled.program->SerializeProgram());
  HandOver(std::move(bytes), args, args.serialized_executable, args.serialized_executable_deleter);
}

// Returns the message in a serialized executable of this platform.
inline std::string_view SavedMessage(std::string_view bytes, const std::string& platform) {
  const std::string_view message = bytes.substr(std::min(bytes.size(), kSerializedHeader.size()));
  bool is_valid = bytes.substr(0, kSerializedHeader.size()) == kSerializedHeader;
  Event::OutcomeOf([&] {
    is_valid = std::exchange(is_valid, false) && BytesIn(message, kSavedProgram).data() &&
               BytesIn(message, kSavedPlatform) == platform;
  });
  if (is_valid) return message;
  throw InvalidArgument("The bytes are not a whole executable of " + platform +
                        ". Compile the program again.");
}

inline void Deserialize(PJRT_Executable_DeserializeAndLoad_Args& args) {
  const std::string_view saved = SavedMessage(
      {args.serialized_executable, args.serialized_executable_size}, args.client->name);
  const CompileOptions original(BytesIn(saved, kSavedOptions));
  const bool is_overridden =
      args.struct_size >= PJRT_STRUCT_SIZE(PJRT_Executable_DeserializeAndLoad_Args,
                                           overridden_serialized_compile_options_size) &&
      args.overridden_serialized_compile_options_size != 0;
  CompileOptions options = is_overridden
                               ? CompileOptions({args.overridden_serialized_compile_options,
                                                 args.overridden_serialized_compile_options_size})
                               : original;
  if (options.replicas != original.replicas || options.partitions != original.partitions) {
    throw InvalidArgument(
        "The executable was compiled for other numbers of replicas and partitions. Compile the "
        "program again.");
  }
  const std::shared_ptr<Compiled> compiled = Place(*args.client, options);
  Adopt(*compiled,
        args.client->backend->DeserializeProgram(BytesIn(saved, kSavedProgram), options));
  compiled->fingerprint = BytesIn(saved, kSavedFingerprint);
  WriteOptimizedProgram(*compiled, nullptr);
  args.loaded_executable = new PJRT_LoadedExecutable(compiled);
}

}  // namespace detail

inline void Compile(PJRT_Client_Compile_Args& args) {
  CompileOptions options({args.compile_options, args.compile_options_size});
  const std::shared_ptr<Compiled> compiled = detail::Place(*args.client, options);
  const PJRT_Program& source = *args.program;
  const std::string_view code(source.code, source.code_size);
  detail::Adopt(*compiled,
                args.client->backend->Compile({source.format, source.format_size}, code, options));
  for (const std::string_view part :
       {code, options.serialized, std::string_view(args.client->version)}) {
    compiled->fingerprint += std::to_string(std::hash<std::string_view>()(part)) + ".";
  }
  detail::WriteOptimizedProgram(*compiled, &source);
  args.executable = new PJRT_LoadedExecutable(compiled);
}

inline Compiled& WithShapes(PJRT_Executable* executable) {
  Compiled& compiled = *executable->compiled;
  if (compiled.types.size() == compiled.program->ResultCount()) return compiled;
  throw Unimplemented("The program does not implement ResultShapes.");
}

inline void ReportMemoryKinds(PJRT_Executable_OutputMemoryKinds_Args& args) {
  const Compiled& compiled = WithShapes(args.executable);
  // A plugin's own compile slot may have filled in the shapes alone.
  if (compiled.memory_kinds.size() != compiled.types.size()) {
    throw Unimplemented("The program does not state the memory kinds of its results.");
  }
  Lend(compiled.memory_kinds, args.memory_kinds, args.num_outputs);
  args.memory_kind_sizes = compiled.memory_kind_sizes.data();
}

inline void SerializeAssignment(PJRT_LoadedExecutable_GetDeviceAssignment_Args& args) {
  const Compiled& compiled = *args.executable->compiled;
  // A plugin's own compile slot may have filled in only this process's devices.
  const auto& devices = compiled.assignment.empty() ? compiled.devices : compiled.assignment;
  std::string proto =
      detail::IntegerField(1, compiled.replicas) + detail::IntegerField(2, compiled.partitions);
  for (size_t partition = 0; partition < compiled.partitions; ++partition) {
    std::string ids;
    for (size_t i = partition; i < devices.size(); i += compiled.partitions) {
      ids += detail::IntegerField(1, devices[i]->description.id);
    }
    proto += detail::BytesField(3, ids);
  }
  detail::HandOver(std::move(proto), args, args.serialized_device_assignment,
                   args.serialized_device_assignment_deleter);
}

}  // namespace xlaplug::sdk
