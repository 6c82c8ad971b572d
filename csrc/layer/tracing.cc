#include "layer/tracing.h"

#include <cmath>

#include "layer/json.h"
#include "pjrt/named_value.h"
#include "pjrt/shape.h"

namespace xlaplug::layer {
namespace {

// The plugin of this thread's outermost call.
thread_local const Plugin* called_plugin = nullptr;

struct ToJson {
  std::string operator()(const std::string& text) const { return Quoted(text); }
  std::string operator()(int64_t number) const { return std::to_string(number); }
  std::string operator()(bool truth) const { return truth ? "true" : "false"; }
  std::string operator()(float number) const {
    char text[32];
    std::snprintf(text, sizeof(text), "%.7g", number);
    // The program's locale may have a decimal comma.
    std::replace(text, text + std::strlen(text), ',', '.');
    return std::isfinite(number) ? text : Quoted(text);
  }
  std::string operator()(const std::vector<int64_t>& numbers) const { return ListOf(numbers); }
};

template <typename Args>
std::string OptionsOf(const void* args) {
  const auto* given = static_cast<const Args*>(args);
  std::string fields;
  for (const auto& [name, value] : FromPjrt(given->create_options, given->num_options)) {
    fields += (fields.empty() ? "" : ", ") + Quoted(name) + ": " + std::visit(ToJson(), value);
  }
  return "\"options\": {" + fields + "}";
}

uint64_t SizeOnDevice(const Plugin& plugin, PJRT_Buffer* buffer) {
  auto result = plugin.TryCall(XLAPLUG_SLOT(PJRT_Buffer_OnDeviceSizeInBytes),
                               [&](auto& args) { args.buffer = buffer; });
  return result ? result->on_device_size_in_bytes : 0;
}

uint64_t SizeOnHost(const PJRT_Client_BufferFromHostBuffer_Args& put) {
  const ElementType* type = element_types::FromCode(ReadEnum(put.type));
  uint64_t size = type ? type->HostBytes() : 0;
  for (size_t i = 0; i < put.num_dims; ++i) size *= put.dims[i];
  return size;
}

// Returns the size of the data that a successful call moved, or of the program that it compiled.
uint64_t BytesOf(const Plugin& plugin, size_t function, const void* args) {
#define XLAPLUG_BYTES(name, expression)                     \
  case XLAPLUG_INDEX(name): {                               \
    const auto& a = *static_cast<const name##_Args*>(args); \
    return expression;                                      \
  }
  switch (function) {
    XLAPLUG_BYTES(PJRT_Client_BufferFromHostBuffer, SizeOnHost(a))
    XLAPLUG_BYTES(PJRT_AsyncHostToDeviceTransferManager_TransferData, a.transfer_size)
    XLAPLUG_BYTES(PJRT_Buffer_ToHostBuffer, a.dst ? a.dst_size : 0)
    XLAPLUG_BYTES(PJRT_Buffer_CopyRawToHost, a.transfer_size)
    XLAPLUG_BYTES(PJRT_Buffer_CopyToDevice, SizeOnDevice(plugin, a.dst_buffer))
    XLAPLUG_BYTES(PJRT_Buffer_CopyToMemory, SizeOnDevice(plugin, a.dst_buffer))
    XLAPLUG_BYTES(PJRT_Client_Compile, a.program->code_size)
    XLAPLUG_BYTES(PJRT_Compile, a.program->code_size)
    XLAPLUG_BYTES(PJRT_Executable_Serialize, a.serialized_bytes_size)
    XLAPLUG_BYTES(PJRT_Executable_DeserializeAndLoad, a.serialized_executable_size)
    default:
      return 0;
  }
#undef XLAPLUG_BYTES
}

}  // namespace

void RecordPlugin(const Plugin& plugin) {
  if (Recorder* recorder = Recorder::Get()) {
    const PJRT_Api_Version& version = plugin.table->pjrt_api_version;
    recorder->Note("\"plugin\": " + std::to_string(plugin.number) +
                   ", \"library\": " + Quoted(plugin.path) + ", \"api_version\": \"" +
                   std::to_string(version.major_version) + "." +
                   std::to_string(version.minor_version) + "\"");
  }
}

uint8_t CodeOf(const Plugin& plugin, PJRT_Error* error) {
  const auto found =
      plugin.TryCall(XLAPLUG_SLOT(PJRT_Error_GetCode), [&](auto& args) { args.error = error; });
  return found && ReadEnum(found->code) ? ReadEnum(found->code) : PJRT_Error_Code_UNKNOWN;
}

std::optional<std::string> MessageOf(const Plugin& plugin, PJRT_Error* error) {
  const auto found =
      plugin.TryCall(XLAPLUG_SLOT(PJRT_Error_Message), [&](auto& args) { args.error = error; });
  return found ? std::optional(CopyString(found->message, found->message_size)) : std::nullopt;
}

TracedCall::TracedCall(Recorder& recorder, const Plugin& plugin, size_t function, const void* args)
    : recorder_(recorder),
      plugin_(plugin),
      outer_plugin_(called_plugin),
      args_(args),
      record_{Recorder::Now(),
              0,
              0,
              Recorder::ThreadId(),
              static_cast<uint16_t>(function),
              static_cast<uint8_t>(plugin.number),
              0},
      in_flight_(recorder.InFlightSlot()) {
  // OnReady may run its callback at once, and what that calls is the caller's own work.
  if (!outer_plugin_ && function != XLAPLUG_INDEX(PJRT_Event_OnReady)) called_plugin = &plugin;
  if (in_flight_ != nullptr) {
    outer_start_ = in_flight_->start.load(kRelaxed);
    outer_function_ = in_flight_->function.load(kRelaxed);
    in_flight_->function.store(function, kRelaxed);
    in_flight_->start.store(record_.start, kRelaxed);
  }
  // Record the options before the call, because they are a common cause of crashes.
  if (args != nullptr && function == XLAPLUG_INDEX(PJRT_Client_Create)) {
    Note(OptionsOf<PJRT_Client_Create_Args>(args));
  } else if (args != nullptr && function == XLAPLUG_INDEX(PJRT_TopologyDescription_Create)) {
    Note(OptionsOf<PJRT_TopologyDescription_Create_Args>(args));
  }
}

TracedCall::~TracedCall() {
  called_plugin = outer_plugin_;
  if (in_flight_ == nullptr) return;
  in_flight_->start.store(outer_start_, kRelaxed);
  in_flight_->function.store(outer_function_, kRelaxed);
}

uint64_t TracedCall::Finish(PJRT_Error* error) {
  record_.nanoseconds = Recorder::Now() - record_.start;
  if (error != nullptr) {
    record_.status = CodeOf(plugin_, error);
    if (const auto message = MessageOf(plugin_, error)) Note("\"error\": " + Quoted(*message));
  } else if (args_ != nullptr) {
    record_.bytes = BytesOf(plugin_, record_.function, args_);
  }
  recorder_.Add(record_, is_nested());
  return record_.nanoseconds;
}

void TracedCall::Note(const std::string& fields) const {
  if (!recorder_.HasRoomToNote(record_.function)) return;
  recorder_.Note("\"function\": " + Quoted(NameOf(record_.function)) +
                 ", \"thread\": " + std::to_string(record_.thread) +
                 ", \"start\": " + std::to_string(record_.start) + ", " + fields);
}

}  // namespace xlaplug::layer
