// A host that is not Python: host LIBRARY PROGRAM runs the program on eight floats, in two threads.
#include <dlfcn.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <initializer_list>
#include <thread>

#include "pjrt_c_api.h"

namespace {

const PJRT_Api* api;

[[noreturn]] void Fail(PJRT_Error* error) {
  PJRT_Error_Message_Args a{PJRT_Error_Message_Args_STRUCT_SIZE, nullptr, error, nullptr, 0};
  api->PJRT_Error_Message(&a);
  std::printf("error: %.*s\n", static_cast<int>(a.message_size), a.message);
  std::exit(1);
}

#define CALL(function, ...)                                 \
  [&] {                                                     \
    function##_Args a{};                                    \
    a.struct_size = function##_Args_STRUCT_SIZE;            \
    __VA_ARGS__;                                            \
    if (PJRT_Error* error = api->function(&a)) Fail(error); \
    return a;                                               \
  }()

void Run(PJRT_Client* client, char* text) {
  PJRT_Program program{PJRT_Program_STRUCT_SIZE, nullptr, text, std::strlen(text), "mlir", 4};
  const char one_device[] = "\x1a\x04\x20\x01\x28\x01";
  auto* executable = CALL(PJRT_Client_Compile, a.client = client, a.program = &program,
                          a.compile_options = one_device, a.compile_options_size = 6)
                         .executable;
  auto* device = CALL(PJRT_Client_AddressableDevices, a.client = client).addressable_devices[0];
  float values[] = {0, 1, 2, 3, 4, 5, 6, 7};
  const int64_t count = 8;
  const auto put =
      CALL(PJRT_Client_BufferFromHostBuffer, a.client = client, a.device = device, a.data = values,
           a.type = PJRT_Buffer_Type_F32, a.dims = &count, a.num_dims = 1);
  PJRT_Buffer *x = put.buffer, *y, **arguments = &x, **results = &y;
  PJRT_ExecuteOptions options{};
  options.struct_size = PJRT_ExecuteOptions_STRUCT_SIZE;
  CALL(PJRT_LoadedExecutable_Execute, a.executable = executable, a.options = &options,
       a.num_devices = 1, a.num_args = 1, a.argument_lists = &arguments, a.output_lists = &results);
  auto read = CALL(PJRT_Buffer_ToHostBuffer, a.src = y, a.dst = values, a.dst_size = sizeof values);
  CALL(PJRT_Event_Await, a.event = read.event);
  std::printf("%g\n", values[7]);
  for (PJRT_Event* event : {put.done_with_host_buffer, read.event}) {
    CALL(PJRT_Event_Destroy, a.event = event);
  }
  for (PJRT_Buffer* buffer : {x, y}) CALL(PJRT_Buffer_Destroy, a.buffer = buffer);
  CALL(PJRT_LoadedExecutable_Destroy, a.executable = executable);
}

}  // namespace

int main(int, char** argv) {
  void* library = dlopen(argv[1], RTLD_NOW | RTLD_LOCAL);
  api = reinterpret_cast<const PJRT_Api* (*)()>(dlsym(library, "GetPjrtApi"))();
  CALL(PJRT_Plugin_Initialize, {});
  PJRT_Client* client = CALL(PJRT_Client_Create, {}).client;
  std::thread(Run, client, argv[2]).join();
  Run(client, argv[2]);
  CALL(PJRT_Client_Destroy, a.client = client);
}
