// Calls the SDK as no framework here does, or at moments that none can choose: sdk_cases CASE.
#include <unistd.h>

#include <cstdio>
#include <thread>

#include "xlaplug/sdk.h"

namespace {

namespace sdk = xlaplug::sdk;

std::atomic<int> allocations = 0;

struct Nothing : sdk::Program {
  size_t ResultCount() const override { return 0; }
  std::vector<sdk::Array> Execute(int, const std::vector<sdk::Array>&) override { return {}; }
};

struct Backend : sdk::Backend {
  Backend(sdk::Options&, const sdk::Store&) {}
  ~Backend() override {
    if (allocations != 0) std::puts("memory outlived the backend");
  }
  std::string PlatformName() const override { return "cases"; }
  int DeviceCount() const override { return 2; }
  sdk::Memory Allocate(int, size_t size) override {
    ++allocations;
    // Slow to free, so that a client which does not wait for that is caught every time.
    return {operator new(size), [](void* memory) {
              usleep(20000);
              operator delete(memory);
              --allocations;
            }};
  }
  void CopyToDevice(int, const sdk::Memory&, const void*, size_t) override {}
  void CopyToHost(int, void*, const sdk::Memory&, size_t) override {}
  std::unique_ptr<sdk::Program> Compile(std::string_view, std::string_view,
                                        const sdk::CompileOptions&) override {
    return std::make_unique<Nothing>();
  }
};

const PJRT_Api api = sdk::MakeTable<Backend>();
PJRT_Client* client;

// Prints the status of a call that fails.
#define CALL(function, ...)                           \
  [&] {                                               \
    function##_Args a{};                              \
    a.struct_size = function##_Args_STRUCT_SIZE;      \
    __VA_ARGS__;                                      \
    if (PJRT_Error* error = api.function(&a)) {       \
      std::printf("%d\n", sdk::FieldsOf(error).code); \
      sdk::DeleteError(error);                        \
    }                                                 \
    return a;                                         \
  }()

PJRT_Buffer* NewBuffer(const sdk::Event& ready) {
  return new PJRT_Buffer(client->devices[0],
                         {{PJRT_Buffer_Type_F32, {4}}, client->backend->Allocate(0, 16), ready});
}

void DestroyDuringCopy(bool source_is_late) {
  const sdk::Event ready = sdk::Event::Pending();
  PJRT_Buffer* buffer = NewBuffer(ready);
  float out[4];
  auto read = CALL(PJRT_Buffer_ToHostBuffer, a.src = buffer, a.dst = out, a.dst_size = 16);
  CALL(PJRT_Buffer_Destroy, a.buffer = buffer);
  if (!source_is_late) {
    ready.Finish();
    CALL(PJRT_Event_Await, a.event = read.event);
  }
  CALL(PJRT_Client_Destroy, a.client = std::exchange(client, nullptr));
  ready.Finish();
  CALL(PJRT_Event_Await, a.event = read.event);
  CALL(PJRT_Event_Destroy, a.event = read.event);
}

// The deleter waits for a thread that asks about the buffer, as one that takes a lock might.
void AskWhileDeleting() {
  PJRT_Buffer* buffer = nullptr;
  const auto ask = [&] {
    std::printf("deleted %d\n", CALL(PJRT_Buffer_IsDeleted, a.buffer = buffer).is_deleted);
  };
  sdk::Memory memory(&buffer, [&](void*) { std::thread(ask).join(); });
  buffer = new PJRT_Buffer(client->devices[0], {{PJRT_Buffer_Type_F32, {0}}, std::move(memory)});
  CALL(PJRT_Buffer_Delete, a.buffer = buffer);
  CALL(PJRT_Buffer_Destroy, a.buffer = buffer);
}

// A plugin's own compile slot may fill in no more than this. JAX fails on too few memory kinds.
void AskForMemoryKinds() {
  struct OneResult : Nothing {
    size_t ResultCount() const override { return 1; }
  };
  auto compiled = std::make_shared<sdk::Compiled>();
  compiled->program = std::make_unique<OneResult>();
  compiled->types = {PJRT_Buffer_Type_F32};
  compiled->ranks = {0};
  PJRT_Executable executable(compiled);
  CALL(PJRT_Executable_OutputMemoryKinds, a.executable = &executable);
}

void AskWithOldSizes() {
  CALL(PJRT_Plugin_Attributes, a.struct_size = 24);
  auto listed =
      CALL(PJRT_Device_AddressableMemories, a.device = client->devices[1], a.struct_size = 32);
  std::printf("memory %d\n", CALL(PJRT_Memory_Id, a.memory = listed.memories[0]).id);
  CALL(PJRT_Plugin_Attributes, a.struct_size = 16);
}

void PutInLayouts() {
  const int64_t dims[] = {2, 2}, orders[][2] = {{1, 0}, {0, 1}};
  for (const int64_t* order : orders) {
    PJRT_Buffer_MemoryLayout layout{};
    layout.tiled.minor_to_major = order;
    layout.tiled.minor_to_major_size = 2;
    auto put = CALL(PJRT_Client_BufferFromHostBuffer, a.device = client->devices[0], a.data = dims,
                    a.type = PJRT_Buffer_Type_F32, a.dims = dims, a.num_dims = 2,
                    a.device_layout = &layout);
    CALL(PJRT_Event_Destroy, a.event = put.done_with_host_buffer);
    CALL(PJRT_Buffer_Destroy, a.buffer = put.buffer);
  }
}

void AskForSize() {
  PJRT_Buffer* buffer = NewBuffer({});
  PJRT_Event stale;
  auto asked = CALL(PJRT_Buffer_ToHostBuffer, a.src = buffer, a.event = &stale);
  std::printf("%zu bytes, %s\n", asked.dst_size, asked.event ? "an event" : "no event");
  CALL(PJRT_Buffer_Destroy, a.buffer = buffer);
}

void ExecuteOnEach(std::string_view options) {
  PJRT_Program program{};
  auto* executable =
      CALL(PJRT_Client_Compile, a.client = client, a.program = &program,
           a.compile_options = options.data(), a.compile_options_size = options.size())
          .executable;
  PJRT_Client* other = CALL(PJRT_Client_Create, {}).client;
  for (PJRT_Device* device : {client->devices[0], client->devices[1], other->devices[0]}) {
    std::printf("run ");
    CALL(PJRT_LoadedExecutable_Execute, a.executable = executable, a.num_devices = 1,
         a.execute_device = device);
  }
  CALL(PJRT_LoadedExecutable_Destroy, a.executable = executable);
  CALL(PJRT_Client_Destroy, a.client = other);
}

}  // namespace

int main(int, char** argv) {
  const std::string name = argv[1];
  client = CALL(PJRT_Client_Create, {}).client;
  if (name == "version")
    std::printf("0.%d, %zu\n", api.pjrt_api_version.minor_version, api.struct_size);
  if (name == "ended copy") DestroyDuringCopy(false);
  if (name == "waiting copy") DestroyDuringCopy(true);
  if (name == "deleter") AskWhileDeleting();
  if (name == "own compile") AskForMemoryKinds();
  if (name == "old sizes") AskWithOldSizes();
  if (name == "layouts") PutInLayouts();
  if (name == "size") AskForSize();
  if (name == "portable") ExecuteOnEach("\x1a\x04\x20\x01\x28\x01");
  // The same options, with a device assignment of device 1.
  if (name == "assigned")
    ExecuteOnEach("\x1a\x0e\x20\x01\x28\x01\x4a\x08\x08\x01\x10\x01\x1a\x02\x08\x01");
  CALL(PJRT_Client_Destroy, a.client = client);
  return sdk::live_handles;
}
