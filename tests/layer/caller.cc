// A program without Python that drives a plugin: caller LIBRARY SCENARIO.
#include <dlfcn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>
#include <thread>
#include <vector>

#include "pjrt_c_api.h"

#ifdef LINKED
extern "C" const PJRT_Api* GetPjrtApi();
#endif

namespace {

const PJRT_Api* api;
PJRT_Client* client;
PJRT_Device* device;
std::string scenario;

void Check(PJRT_Error* error) {
  if (error == nullptr) return;
  PJRT_Error_Message_Args text{PJRT_Error_Message_Args_STRUCT_SIZE, nullptr, error, nullptr, 0};
  api->PJRT_Error_Message(&text);
  std::printf("error: %.*s\n", static_cast<int>(text.message_size), text.message);
  PJRT_Error_Destroy_Args drop{PJRT_Error_Destroy_Args_STRUCT_SIZE, nullptr, error};
  api->PJRT_Error_Destroy(&drop);
  throw 0;
}

// The bytes after struct_size belong to the caller, so the plugin must not use or change them.
template <typename Struct>
struct Guarded {
  Guarded() { std::memset(beyond, 0xAB, sizeof(beyond)); }
  ~Guarded() {
    for (unsigned char byte : beyond) {
      if (byte != 0xAB) std::abort();
    }
  }
  Struct fields{};
  unsigned char beyond[256];
};

#define CALL(function, ...)                      \
  [&] {                                          \
    Guarded<function##_Args> guarded;            \
    auto& a = guarded.fields;                    \
    a.struct_size = function##_Args_STRUCT_SIZE; \
    __VA_ARGS__;                                 \
    Check(api->function(&a));                    \
    return a;                                    \
  }()

PJRT_Buffer* Put() {
  const float data[8] = {1, 2, 3, 4, 5, 6, 7, 8};
  const int64_t count = 8;
  auto put = CALL(PJRT_Client_BufferFromHostBuffer, a.client = client, a.device = device,
                  a.data = data, a.type = PJRT_Buffer_Type_F32, a.dims = &count, a.num_dims = 1);
  CALL(PJRT_Event_Destroy, a.event = put.done_with_host_buffer);
  return put.buffer;
}

void Drop(PJRT_Buffer* buffer) { CALL(PJRT_Buffer_Destroy, a.buffer = buffer); }

PJRT_LoadedExecutable* Compile() {
  char text[] = R"(func.func @main(%x: tensor<8xf32>) -> tensor<8xf32> {
    %0 = stablehlo.add %x, %x : tensor<8xf32>
    return %0 : tensor<8xf32> })";
  PJRT_Program program = {PJRT_Program_STRUCT_SIZE, nullptr, text, std::strlen(text), "mlir", 4};
  return CALL(PJRT_Client_Compile, a.client = client, a.program = &program,
              a.compile_options = "\x1a\x04\x20\x01\x28\x01", a.compile_options_size = 6)
      .executable;
}

PJRT_Buffer* Run(PJRT_LoadedExecutable* program, PJRT_Buffer* in) {
  // The options have the size that torch_xla 2.9 gives them, and garbage follows.
  const size_t size = PJRT_STRUCT_SIZE(PJRT_ExecuteOptions, context);
  PJRT_ExecuteOptions options;
  std::memset(&options, 0xAB, sizeof(options));
  std::memset(&options, 0, size);
  options.struct_size = size;
  PJRT_Buffer *out, **outputs = &out, **inputs = &in;
  const auto call = CALL(PJRT_LoadedExecutable_Execute, a.executable = program,
                         a.options = &options, a.num_devices = 1, a.num_args = 1,
                         a.argument_lists = &inputs, a.output_lists = &outputs);
  if (call.options != &options || options.struct_size != size) std::abort();
  return out;
}

void Print(PJRT_Buffer* buffer) {
  float data[8];
  auto read = CALL(PJRT_Buffer_ToHostBuffer, a.src = buffer, a.dst = data, a.dst_size = 32);
  CALL(PJRT_Event_Await, a.event = read.event);
  CALL(PJRT_Event_Destroy, a.event = read.event);
  std::printf("%g\n", data[7]);
}

void Churn(int times) {
  for (int i = 0; i < times; ++i) Drop(Put());
}

void Misbehave(PJRT_LoadedExecutable* program) {
  PJRT_Buffer* x = Put();
  if (scenario == "leak") return;
  Drop(x);
  Churn(50);
  if (scenario == "use") CALL(PJRT_Buffer_ElementType, a.buffer = x);
  if (scenario == "argument") Run(program, x);
  for (int i = 0; scenario == "twice" && i < 12; ++i) Drop(x);
  if (scenario == "short") CALL(PJRT_Client_PlatformName, a.client = client, a.struct_size = 8);
  if (scenario == "unset") CALL(PJRT_Client_PlatformName, a.client = client, a.struct_size = ~0ul);
  if (scenario == "null") CALL(PJRT_Buffer_ElementType, {});
  if (scenario == "nothing") CALL(PJRT_CopyToDeviceStream_Destroy, {});
  if (scenario == "long") Churn(20000);
  if (scenario == "threads") {
    std::vector<std::thread> threads;
    for (int i = 0; i < 4; ++i) threads.emplace_back(Churn, 1000);
    for (std::thread& thread : threads) thread.join();
  }
  if (scenario == "fork") {
    if (fork() == 0) Churn(7), _exit(0);
    wait(nullptr);
  }
}

}  // namespace

int main(int, char** argv) {
  std::setbuf(stdout, nullptr);
  scenario = argv[2];
#ifdef LINKED
  api = GetPjrtApi();
#else
  api = reinterpret_cast<const PJRT_Api* (*)()>(dlsym(dlopen(argv[1], RTLD_NOW), "GetPjrtApi"))();
#endif
  try {
    CALL(PJRT_Plugin_Initialize, {});
    client =
        CALL(PJRT_Client_Create, a.struct_size = PJRT_STRUCT_SIZE(PJRT_Client_Create_Args, client))
            .client;
  } catch (int) {
    return 3;
  }
  device = CALL(PJRT_Client_AddressableDevices, a.client = client).addressable_devices[0];
  PJRT_LoadedExecutable* program = Compile();
  PJRT_Buffer *x = Put(), *y = Run(program, x);
  Print(y);
  try {
    Misbehave(program);
  } catch (int) {
  }
  Drop(x);
  Drop(y);
  CALL(PJRT_LoadedExecutable_Destroy, a.executable = program);
  if (scenario == "leak") return 0;
  CALL(PJRT_Client_Destroy, a.client = client);
  if (scenario == "client") CALL(PJRT_Client_Destroy, a.client = client);
}
