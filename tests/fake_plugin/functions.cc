#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <iomanip>
#include <sstream>
#include <string_view>
#include <vector>

#include "fake.h"

struct PJRT_DeviceDescription {
  int id;
};
struct PJRT_Device {
  PJRT_DeviceDescription description;
};
struct PJRT_Client : fake::Handle {
  PJRT_Device devices[2] = {{{0}}, {{1}}};
  PJRT_Device* device_list[2] = {&devices[0], &devices[1]};
  std::atomic<int> children = 0;
};

namespace {

struct Child : fake::Handle {
  explicit Child(PJRT_Client* owner) : client(owner) { ++client->children; }
  Child(const Child& other) : Child(other.client) {}
  ~Child() { --client->children; }
  PJRT_Client* client;
};

}  // namespace

struct PJRT_Event : fake::Handle {};
struct PJRT_Buffer : Child {
  using Child::Child;
  PJRT_Buffer_Type type;
  std::vector<int64_t> dims;
  std::string bytes;
  bool deleted = false;
};
struct PJRT_Executable : Child {
  using Child::Child;
  size_t arity = 1;
};
struct PJRT_LoadedExecutable : PJRT_Executable {
  using PJRT_Executable::PJRT_Executable;
};

namespace fake {
namespace {

// One line for each option: its name, PJRT's number for its type, its size and its value.
std::string Record(const PJRT_NamedValue* options, size_t count) {
  std::ostringstream out;
  for (const PJRT_NamedValue* o = options; o != options + count; ++o) {
    out << std::string_view(o->name, o->name_size) << '\t' << o->type << '\t' << o->value_size
        << '\t';
    if (o->type == PJRT_NamedValue_kString) out << std::string_view(o->string_value, o->value_size);
    if (o->type == PJRT_NamedValue_kInt64) out << o->int64_value;
    if (o->type == PJRT_NamedValue_kFloat) out << std::setprecision(9) << o->float_value;
    if (o->type == PJRT_NamedValue_kBool) out << o->bool_value;
    for (size_t i = 0; o->type == PJRT_NamedValue_kInt64List && i < o->value_size; ++i) {
      out << (i ? "," : "") << o->int64_array_value[i];
    }
    out << '\n';
  }
  return out.str();
}

void CreateClient(PJRT_Client_Create_Args& args) {
  if (TheState().initialize_calls == 0) std::abort();
  TheState().recorded_options = Record(args.create_options, args.num_options);
  args.client = new PJRT_Client;
}

void DestroyClient(PJRT_Client_Destroy_Args& args) {
  if (args.client->children != 0) std::abort();
  delete args.client;
}

void Compile(PJRT_Client_Compile_Args& args) {
  args.executable = new PJRT_LoadedExecutable(args.client);
  const std::string_view code(args.program->code, args.program->code_size);
  if (size_t last = code.rfind("return %"); last != code.npos) {
    args.executable->arity = std::count(code.begin() + last, code.end(), '%');
  }
}

void Put(PJRT_Client_BufferFromHostBuffer_Args& args) {
  size_t size = args.type == PJRT_Buffer_Type_F32 || args.type == PJRT_Buffer_Type_S32 ? 4 : 1;
  for (size_t i = 0; i < args.num_dims; ++i) size *= args.dims[i];
  args.buffer = new PJRT_Buffer(args.client);
  std::memcpy(&args.buffer->type, &args.type, sizeof(args.type));
  args.buffer->dims.assign(args.dims, args.dims + args.num_dims);
  args.buffer->bytes.assign(static_cast<const char*>(args.data), size);
  args.done_with_host_buffer = new PJRT_Event;
}

void Execute(PJRT_LoadedExecutable_Execute_Args& args) {
  for (size_t i = 0; i < args.num_args; ++i) {
    if (args.argument_lists[0][i]->deleted) std::abort();
    args.output_lists[0][i] = new PJRT_Buffer(*args.argument_lists[0][i]);
  }
}

void Read(PJRT_Buffer_ToHostBuffer_Args& args) {
  if (args.src->deleted || args.dst_size != args.src->bytes.size()) std::abort();
  args.src->bytes.copy(static_cast<char*>(args.dst), args.dst_size);
  args.event = new PJRT_Event;
}

void SetText(const char*& data, size_t& size, const char* text) {
  data = text;
  size = std::strlen(text);
}

template <typename Args>
std::optional<PJRT_Error*> Refuse(const char* function, const Args* args) {
  const char* tail = reinterpret_cast<const char*>(args + 1);
  const size_t required = TheState().required_tail;
  if (required != 0 && (args->struct_size < sizeof(Args) + required ||
                        std::any_of(tail, tail + required, [](char c) { return c != 0; }))) {
    return new PJRT_Error(PJRT_Error_Code_INVALID_ARGUMENT, "short or dirty struct");
  }
  return Misbehave(function);
}

}  // namespace

#define FAKE_FUNCTION(name, ...)                               \
  if (null_slot != #name) {                                    \
    table.name = [](name##_Args* args) -> PJRT_Error* {        \
      if (auto instead = Refuse(#name, args)) return *instead; \
      [[maybe_unused]] name##_Args& a = *args;                 \
      __VA_ARGS__;                                             \
      return nullptr;                                          \
    };                                                         \
  }

void FillTable(PJRT_Api& table, const std::string& null_slot) {
  if (null_slot != "PJRT_Error_Destroy") {
    table.PJRT_Error_Destroy = [](auto* a) { delete a->error; };
  }
  if (null_slot != "PJRT_Error_Message") {
    table.PJRT_Error_Message = [](auto* a) {
      SetText(a->message, a->message_size, a->error->message.c_str());
    };
  }
  FAKE_FUNCTION(PJRT_Error_GetCode, std::memcpy(&a.code, &a.error->code, sizeof(a.code)));
  FAKE_FUNCTION(PJRT_Plugin_Initialize, ++TheState().initialize_calls);
  FAKE_FUNCTION(PJRT_Event_Destroy, delete a.event);
  FAKE_FUNCTION(PJRT_Event_IsReady, a.is_ready = TheState().ready);
  FAKE_FUNCTION(PJRT_Event_Await, {});
  FAKE_FUNCTION(PJRT_Client_Create, if (auto error = Exchange(a)) return error; CreateClient(a));
  FAKE_FUNCTION(PJRT_Client_Destroy, DestroyClient(a));
  FAKE_FUNCTION(PJRT_Client_PlatformName, SetText(a.platform_name, a.platform_name_size, "fake"));
  FAKE_FUNCTION(PJRT_Client_AddressableDevices, a.addressable_devices = a.client->device_list,
                a.num_addressable_devices = 2);
  FAKE_FUNCTION(PJRT_Client_Compile, Compile(a));
  FAKE_FUNCTION(PJRT_Client_BufferFromHostBuffer, Put(a));
  FAKE_FUNCTION(PJRT_DeviceDescription_Id, a.id = a.device_description->id);
  FAKE_FUNCTION(PJRT_DeviceDescription_Kind, SetText(a.device_kind, a.device_kind_size, "fake"));
  FAKE_FUNCTION(PJRT_Device_GetDescription, a.device_description = &a.device->description);
  FAKE_FUNCTION(PJRT_Device_MemoryStats, a.bytes_in_use = 7, a.bytes_limit = 9,
                a.bytes_limit_is_set = true);
  FAKE_FUNCTION(PJRT_Executable_Destroy, delete a.executable);
  FAKE_FUNCTION(PJRT_Executable_NumOutputs, a.num_outputs = a.executable->arity);
  FAKE_FUNCTION(PJRT_LoadedExecutable_Destroy, delete a.executable);
  FAKE_FUNCTION(PJRT_LoadedExecutable_GetExecutable,
                a.executable = new PJRT_Executable(*a.loaded_executable));
  FAKE_FUNCTION(PJRT_LoadedExecutable_Execute, Execute(a));
  FAKE_FUNCTION(PJRT_Buffer_Destroy, delete a.buffer);
  FAKE_FUNCTION(PJRT_Buffer_ElementType, a.type = a.buffer->type);
  FAKE_FUNCTION(PJRT_Buffer_Dimensions, a.dims = a.buffer->dims.data(),
                a.num_dims = a.buffer->dims.size());
  FAKE_FUNCTION(PJRT_Buffer_Delete, a.buffer->deleted = true);
  FAKE_FUNCTION(PJRT_Buffer_ToHostBuffer, Read(a));
  FAKE_FUNCTION(PJRT_Buffer_ReadyEvent, a.event = new PJRT_Event);
}

}  // namespace fake
