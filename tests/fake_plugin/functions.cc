#include <algorithm>
#include <cstdlib>
#include <iomanip>
#include <sstream>

#include "fake.h"
#include "xlaplug/sdk.h"

namespace fake {
namespace {

namespace sdk = xlaplug::sdk;

struct Identity : sdk::Program {
  size_t ResultCount() const override { return arity; }
  std::vector<sdk::Array> Execute(int, const std::vector<sdk::Array>& arguments) override {
    return arguments;
  }

  size_t arity = 1;
  std::shared_ptr<void> parent;
};

class Backend : public sdk::Backend {
 public:
  Backend(sdk::Options& options, const sdk::Store& store) {
    options.All();
    Exchange(options, store);
  }
  // A real plugin would crash if its client were destroyed before its buffers and programs.
  ~Backend() override {
    if (children_.use_count() != 1) std::abort();
  }

  std::string PlatformName() const override { return "fake"; }
  int DeviceCount() const override { return 2; }
  sdk::Memory Allocate(int, size_t size) override {
    return {operator new(size), [parent = children_](void* memory) { operator delete(memory); }};
  }
  void CopyToDevice(int, const sdk::Memory& to, const void* from, size_t size) override {
    std::memcpy(to.get(), from, size);
  }
  void CopyToHost(int, void* to, const sdk::Memory& from, size_t size) override {
    std::memcpy(to, from.get(), size);
  }
  std::unique_ptr<sdk::Program> Compile(std::string_view, std::string_view code,
                                        const sdk::CompileOptions&) override {
    auto program = std::make_unique<Identity>();
    program->parent = children_;
    if (size_t last = code.rfind("return %"); last != code.npos) {
      program->arity = std::count(code.begin() + last, code.end(), '%');
    } else if (code.find("return\n") != code.npos) {
      program->arity = 0;
    }
    return program;
  }

 private:
  std::shared_ptr<void> children_ = std::make_shared<int>();
};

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

void RecordCreation(const PJRT_Client_Create_Args& args) {
  if (TheState().initialize_calls == 0) std::abort();
  std::lock_guard lock(TheState().recording);
  TheState().recorded_options = Record(args.create_options, args.num_options);
}

template <typename Args>
std::optional<PJRT_Error*> Refuse(const char* function, const Args* args) {
  const char* tail = reinterpret_cast<const char*>(args + 1);
  const size_t required = TheState().required_tail;
  if (required != 0 && (args->struct_size < sizeof(Args) + required ||
                        std::any_of(tail, tail + required, [](char c) { return c != 0; }))) {
    return sdk::NewError(PJRT_Error_Code_INVALID_ARGUMENT, "short or dirty struct");
  }
  return InjectFault(function);
}

PJRT_Api MakeWorkingTable() {
  PJRT_Api table = sdk::MakeTable<Backend>();
  XLAPLUG_SDK_SLOT(PJRT_Event_IsReady, a.is_ready = TheState().ready);
  XLAPLUG_SDK_SLOT(PJRT_Device_MemoryStats, a.bytes_in_use = 7, a.bytes_limit = 9,
                   a.bytes_limit_is_set = true);
  return table;
}
const PJRT_Api working = MakeWorkingTable();

}  // namespace

const PJRT_Api& WorkingTable() { return working; }

#define FAKE_FUNCTION(name, before)                        \
  if (null_slot != #name) {                                \
    table.name = [](name##_Args* args) -> PJRT_Error* {    \
      if (auto fault = Refuse(#name, args)) return *fault; \
      before;                                              \
      return working.name(args);                           \
    };                                                     \
  }

void FillTable(PJRT_Api& table, const char* null_slot_name, size_t required_tail) {
  const std::string null_slot = null_slot_name;
  TheState().required_tail = required_tail;
  if (null_slot != "PJRT_Error_Destroy") table.PJRT_Error_Destroy = working.PJRT_Error_Destroy;
  if (null_slot != "PJRT_Error_Message") table.PJRT_Error_Message = working.PJRT_Error_Message;
  FAKE_FUNCTION(PJRT_Error_GetCode, {});
  FAKE_FUNCTION(PJRT_Plugin_Initialize, ++TheState().initialize_calls);
  FAKE_FUNCTION(PJRT_Event_Destroy, {});
  FAKE_FUNCTION(PJRT_Event_IsReady, {});
  FAKE_FUNCTION(PJRT_Event_Await, {});
  FAKE_FUNCTION(PJRT_Client_Create, RecordCreation(*args));
  FAKE_FUNCTION(PJRT_Client_Destroy, {});
  FAKE_FUNCTION(PJRT_Client_PlatformName, {});
  FAKE_FUNCTION(PJRT_Client_AddressableDevices, {});
  FAKE_FUNCTION(PJRT_Client_Compile, {});
  FAKE_FUNCTION(PJRT_Client_BufferFromHostBuffer, {});
  FAKE_FUNCTION(PJRT_DeviceDescription_Id, {});
  FAKE_FUNCTION(PJRT_DeviceDescription_Kind, {});
  FAKE_FUNCTION(PJRT_Device_GetDescription, {});
  FAKE_FUNCTION(PJRT_Device_MemoryStats, {});
  FAKE_FUNCTION(PJRT_Executable_Destroy, {});
  FAKE_FUNCTION(PJRT_Executable_NumOutputs, {});
  FAKE_FUNCTION(PJRT_LoadedExecutable_Destroy, {});
  FAKE_FUNCTION(PJRT_LoadedExecutable_GetExecutable, {});
  FAKE_FUNCTION(PJRT_LoadedExecutable_Execute, {});
  FAKE_FUNCTION(PJRT_Buffer_Destroy, {});
  FAKE_FUNCTION(PJRT_Buffer_ElementType, {});
  FAKE_FUNCTION(PJRT_Buffer_Dimensions, {});
  FAKE_FUNCTION(PJRT_Buffer_Delete, {});
  FAKE_FUNCTION(PJRT_Buffer_ToHostBuffer, {});
  FAKE_FUNCTION(PJRT_Buffer_ReadyEvent, {});
}

}  // namespace fake
