#include "layer/validation.h"

#include <cstdlib>
#include <string_view>

#include "layer/json.h"
#include "layer/message.h"
#include "layer/padding.h"
#include "layer/recorder.h"

namespace xlaplug::layer {
namespace {

enum Rule { kUseAfterDestroy = 1, kDoubleDestroy, kLeak, kStructSize, kNull };

void Report(Rule rule, size_t function, const std::string& problem) {
  static std::atomic<uint64_t> counts[kNull + 1][kNamedCount];
  const uint64_t count = ++counts[rule][function];
  // A repeated violation is reported only the 1st, 10th, 100th time, and so on.
  uint64_t power = 1;
  while (power < count) power *= 10;
  if (power != count) return;
  const std::string name = "V" + std::to_string(rule), message = NameOf(function) + (" " + problem);
  if (Recorder* recorder = Recorder::Get()) {
    recorder->Note("\"rule\": " + Quoted(name) + ", \"function\": " + Quoted(NameOf(function)) +
                   ", \"message\": " + Quoted(message) + ", \"count\": " + std::to_string(count) +
                   ", \"thread\": " + std::to_string(Recorder::ThreadId()) +
                   ", \"time\": " + std::to_string(Recorder::Now()));
  } else {
    PrintMessage("%s: %s", name.c_str(), message.c_str());
  }
}

bool IsOneOf(size_t function, std::initializer_list<size_t> functions) {
  return std::find(functions.begin(), functions.end(), function) != functions.end();
}

bool IsTrackedDestroyer(size_t function) {
  return IsOneOf(function, {XLAPLUG_INDEX(PJRT_Error_Destroy), XLAPLUG_INDEX(PJRT_Event_Destroy),
                            XLAPLUG_INDEX(PJRT_Client_Destroy), XLAPLUG_INDEX(PJRT_Buffer_Destroy),
                            XLAPLUG_INDEX(PJRT_Executable_Destroy),
                            XLAPLUG_INDEX(PJRT_LoadedExecutable_Destroy),
                            XLAPLUG_INDEX(PJRT_TopologyDescription_Destroy),
                            XLAPLUG_INDEX(PJRT_ExecuteContext_Destroy)});
}

// In all other functions, the first field is the handle that the function works on.
bool TakesHandle(size_t function) {
  return std::string_view(NameOf(function)) != "PJRT_Event_Create" &&
         !IsOneOf(function,
                  {XLAPLUG_INDEX(PJRT_Plugin_Initialize), XLAPLUG_INDEX(PJRT_Plugin_Attributes),
                   XLAPLUG_INDEX(PJRT_Client_Create), XLAPLUG_INDEX(PJRT_ExecuteContext_Create),
                   XLAPLUG_INDEX(PJRT_TopologyDescription_Create),
                   XLAPLUG_INDEX(PJRT_TopologyDescription_Deserialize)});
}

void* HandleOf(const void* args) {
  void* handle;
  std::memcpy(&handle, static_cast<const char*>(args) + offsetof(PJRT_Error_Destroy_Args, error),
              sizeof(handle));
  return handle;
}

bool HandleIsClient(size_t function) {
  return std::string_view(NameOf(function)).rfind("PJRT_Client_", 0) == 0 ||
         function == XLAPLUG_INDEX(PJRT_Executable_DeserializeAndLoad);
}

size_t MinimumSize(size_t function) {
  if (function < kDeclaredCount) return OldestSize(function);
  return PJRT_Error_Destroy_Args_STRUCT_SIZE;
}

void CheckSize(size_t function, const char* what, size_t size, size_t least) {
  if (size >= least && size < kImplausibleSize) return;
  Report(kStructSize, function,
         std::string("was given ") + what + " whose struct_size is " + std::to_string(size) +
             (size < least ? ", and no version has less than " + std::to_string(least) : "") +
             ". Set it to the struct's _STRUCT_SIZE.");
}

}  // namespace

bool AreReadable(size_t function, const void* args) {
  return args != nullptr && SizeOf(args) >= MinimumSize(function) &&
         SizeOf(args) < kImplausibleSize;
}

bool Validator::IsEnabled() {
  const char* value = std::getenv("XLAPLUG_LAYER_VALIDATE");
  return value != nullptr && *value != '\0' && std::string_view(value) != "0";
}

PJRT_Error* Validator::Call(size_t function, void* args) {
  CheckSizes(function, args);
  const bool readable = AreReadable(function, args);
  if (readable && IsTrackedDestroyer(function)) return Destroy(function, args);
  if (readable) CheckInputs(function, args);
  PJRT_Error* error = CallPadded(plugin_, function, args);
  if (error != nullptr) {
    handles_.Add(error, function);
  } else if (readable) {
    TrackOutputs(function, args);
  }
  return error;
}

void Validator::CheckSizes(size_t function, const void* args) {
  if (args == nullptr) return Report(kNull, function, "was given no arguments. Pass its struct.");
  CheckSize(function, "arguments", SizeOf(args), MinimumSize(function));
  if (!AreReadable(function, args)) return;
  const PJRT_Program* program = nullptr;
  if (function == XLAPLUG_INDEX(PJRT_LoadedExecutable_Execute)) {
    if (auto* options = static_cast<const PJRT_LoadedExecutable_Execute_Args*>(args)->options) {
      CheckSize(function, "options", SizeOf(options), kOldestOptionsSize);
    }
  } else if (function == XLAPLUG_INDEX(PJRT_Client_Compile)) {
    program = static_cast<const PJRT_Client_Compile_Args*>(args)->program;
  } else if (function == XLAPLUG_INDEX(PJRT_Compile)) {
    program = static_cast<const PJRT_Compile_Args*>(args)->program;
  }
  if (program) CheckSize(function, "a program", SizeOf(program), PJRT_Program_STRUCT_SIZE);
}

void Validator::CheckAlive(size_t function, void* handle, const std::string& role) {
  if (handle == nullptr) return Report(kNull, function, "was given null as " + role + ".");
  if (const auto destroyer = handles_.DestroyerOf(handle)) {
    Report(
        kUseAfterDestroy, function,
        "used " + role + " after " + NameOf(*destroyer) + ". Destroy it only after its last use.");
  }
}

void Validator::CheckInputs(size_t function, const void* args) {
  const bool destroys = std::string_view(NameOf(function)).find("_Destroy") != std::string::npos;
  if (!TakesHandle(function) || (destroys && HandleOf(args) == nullptr)) return;
  CheckAlive(function, HandleOf(args), "its handle");
  if (HandleIsClient(function) && handles_.IsDestroyedClient(HandleOf(args))) {
    Report(kUseAfterDestroy, function, "was given a destroyed client. Destroy the client last.");
  }
  if (function != XLAPLUG_INDEX(PJRT_LoadedExecutable_Execute)) return;
  const auto& call = *static_cast<const PJRT_LoadedExecutable_Execute_Args*>(args);
  for (size_t device = 0; call.argument_lists && device < call.num_devices; ++device) {
    for (size_t i = 0; i < call.num_args; ++i) {
      CheckAlive(function, call.argument_lists[device][i], "argument " + std::to_string(i));
    }
  }
}

PJRT_Error* Validator::Destroy(size_t function, void* args) {
  void* handle = HandleOf(args);
  if (handle == nullptr) return CallPadded(plugin_, function, args);
  const bool is_client = function == XLAPLUG_INDEX(PJRT_Client_Destroy);
  if (is_client ? handles_.IsDestroyedClient(handle) : handles_.DestroyerOf(handle).has_value()) {
    Report(kDoubleDestroy, function,
           "was called twice for one handle. Give each handle one owner.");
    return nullptr;
  }
  if (is_client) {
    handles_.RetireClient(handle);
    return CallPadded(plugin_, function, args);
  }
  handles_.Retire(handle, function);
  return nullptr;
}

void Validator::TrackOutputs(size_t function, const void* args) {
#define XLAPLUG_CREATES(name, ...)                                                             \
  case XLAPLUG_INDEX(name): {                                                                  \
    const auto& a = *static_cast<const name##_Args*>(args);                                    \
    for (void* made : std::initializer_list<void*>{__VA_ARGS__}) handles_.Add(made, function); \
    return;                                                                                    \
  }
  switch (function) {
    XLAPLUG_CREATES(PJRT_Client_Create, a.client)
    XLAPLUG_CREATES(PJRT_Client_Compile, a.executable)
    XLAPLUG_CREATES(PJRT_Client_BufferFromHostBuffer, a.buffer, a.done_with_host_buffer)
    XLAPLUG_CREATES(PJRT_Client_CreateViewOfDeviceBuffer, a.buffer)
    XLAPLUG_CREATES(PJRT_Client_CreateUninitializedBuffer, a.buffer)
    XLAPLUG_CREATES(PJRT_Client_CreateAliasBuffer, a.alias_buffer)
    XLAPLUG_CREATES(PJRT_AsyncHostToDeviceTransferManager_RetrieveBuffer, a.buffer_out)
    XLAPLUG_CREATES(PJRT_AsyncHostToDeviceTransferManager_TransferData, a.done_with_h2d_transfer)
    XLAPLUG_CREATES(PJRT_Executable_DeserializeAndLoad, a.loaded_executable)
    XLAPLUG_CREATES(PJRT_LoadedExecutable_GetExecutable, a.executable)
    XLAPLUG_CREATES(PJRT_Compile, a.executable)
    XLAPLUG_CREATES(PJRT_Buffer_CopyToDevice, a.dst_buffer)
    XLAPLUG_CREATES(PJRT_Buffer_CopyToMemory, a.dst_buffer)
    XLAPLUG_CREATES(PJRT_Buffer_ToHostBuffer, a.dst ? a.event : nullptr)
    XLAPLUG_CREATES(PJRT_Buffer_CopyRawToHost, a.event)
    XLAPLUG_CREATES(PJRT_Buffer_ReadyEvent, a.event)
    XLAPLUG_CREATES(PJRT_CopyToDeviceStream_AddChunk, a.transfer_complete)
    XLAPLUG_CREATES(PJRT_TopologyDescription_Create, a.topology)
    XLAPLUG_CREATES(PJRT_TopologyDescription_Deserialize, a.topology)
    XLAPLUG_CREATES(PJRT_ExecuteContext_Create, a.context)
    case XLAPLUG_INDEX(PJRT_LoadedExecutable_Execute):
      return TrackResults(*static_cast<const PJRT_LoadedExecutable_Execute_Args*>(args));
    default:
      return;
  }
#undef XLAPLUG_CREATES
}

void Validator::TrackResults(const PJRT_LoadedExecutable_Execute_Args& call) {
  constexpr size_t kExecute = XLAPLUG_INDEX(PJRT_LoadedExecutable_Execute);
  size_t count = 0;
  if (auto inner = plugin_.TryCall(XLAPLUG_SLOT(PJRT_LoadedExecutable_GetExecutable),
                                   [&](auto& args) { args.loaded_executable = call.executable; })) {
    auto outputs = plugin_.TryCall(XLAPLUG_SLOT(PJRT_Executable_NumOutputs),
                                   [&](auto& args) { args.executable = inner->executable; });
    if (outputs) count = outputs->num_outputs;
    plugin_.Destroy(XLAPLUG_INDEX(PJRT_Executable_Destroy), inner->executable);
  }
  for (size_t device = 0; device < call.num_devices; ++device) {
    for (size_t i = 0; i < count; ++i) handles_.Add(call.output_lists[device][i], kExecute);
    if (call.device_complete_events) handles_.Add(call.device_complete_events[device], kExecute);
  }
}

void Validator::ReportLeaks() {
  for (const auto& [creator, count] : handles_.Live()) {
    Report(kLeak, creator,
           "made " + std::to_string(count) + " handle(s) that were never destroyed.");
  }
}

}  // namespace xlaplug::layer
