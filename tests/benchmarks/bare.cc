// The rival without Python: PJRT's C API called directly, with nothing checked.
#include <dlfcn.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <vector>

#include "pjrt_c_api.h"

namespace {

const PJRT_Api* api;
PJRT_Client* client;
PJRT_Device* device;

[[noreturn]] void Fail(const char* function, PJRT_Error* error) {
  PJRT_Error_Message_Args a{PJRT_Error_Message_Args_STRUCT_SIZE, nullptr, error, nullptr, 0};
  api->PJRT_Error_Message(&a);
  std::fprintf(stderr, "Bare C++: %s: %.*s\n", function, static_cast<int>(a.message_size),
               a.message);
  std::abort();
}

#define CALL(function, ...)                                            \
  [&] {                                                                \
    function##_Args a{};                                               \
    a.struct_size = function##_Args_STRUCT_SIZE;                       \
    __VA_ARGS__;                                                       \
    if (PJRT_Error* error = api->function(&a)) Fail(#function, error); \
    return a;                                                          \
  }()

void Finish(PJRT_Event* event) {
  CALL(PJRT_Event_Await, a.event = event);
  CALL(PJRT_Event_Destroy, a.event = event);
}

void Wait(PJRT_Buffer* buffer) { Finish(CALL(PJRT_Buffer_ReadyEvent, a.buffer = buffer).event); }
void Drop(PJRT_Buffer* buffer) { CALL(PJRT_Buffer_Destroy, a.buffer = buffer); }

PJRT_Buffer* Put(const float* data, int64_t count) {
  auto put = CALL(PJRT_Client_BufferFromHostBuffer, a.client = client, a.device = device,
                  a.data = data, a.type = PJRT_Buffer_Type_F32, a.dims = &count, a.num_dims = 1);
  CALL(PJRT_Event_Destroy, a.event = put.done_with_host_buffer);
  return put.buffer;
}

void ReadAndDiscard(PJRT_Buffer* buffer, size_t count) {
  void* copy = std::malloc(4 * count);
  Finish(
      CALL(PJRT_Buffer_ToHostBuffer, a.src = buffer, a.dst = copy, a.dst_size = 4 * count).event);
  std::free(copy);
}

void Run(PJRT_LoadedExecutable* program, size_t count, PJRT_Buffer* const* in, PJRT_Buffer** out) {
  PJRT_ExecuteOptions options{};
  options.struct_size = PJRT_ExecuteOptions_STRUCT_SIZE;
  CALL(PJRT_LoadedExecutable_Execute, a.executable = program, a.options = &options,
       a.num_devices = 1, a.num_args = count, a.argument_lists = &in, a.output_lists = &out);
}

template <typename Work>
double Time(int repeats, Work work) {
  const auto start = std::chrono::steady_clock::now();
  for (int i = 0; i < repeats; ++i) work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

}  // namespace

extern "C" {

void Start(const char* library, const PJRT_NamedValue* options, int count) {
  api = reinterpret_cast<const PJRT_Api* (*)()>(dlsym(dlopen(library, RTLD_NOW), "GetPjrtApi"))();
  CALL(PJRT_Plugin_Initialize, {});
  client = CALL(PJRT_Client_Create, a.create_options = options, a.num_options = count).client;
  device = CALL(PJRT_Client_AddressableDevices, a.client = client).addressable_devices[0];
}

PJRT_LoadedExecutable* Compile(char* text, const char* options, int options_size) {
  PJRT_Program program = {PJRT_Program_STRUCT_SIZE, nullptr, text, std::strlen(text), "mlir", 4};
  return CALL(PJRT_Client_Compile, a.client = client, a.program = &program,
              a.compile_options = options, a.compile_options_size = options_size)
      .executable;
}

// Each of these returns the seconds that its repeats took.

double TimeRun(PJRT_LoadedExecutable* program, const float* data, int arity, int repeats) {
  std::vector<PJRT_Buffer*> in(arity), out(arity);
  for (PJRT_Buffer*& buffer : in) buffer = Put(data, 8);
  const double seconds = Time(repeats, [&] {
    Run(program, arity, in.data(), out.data());
    Wait(out.back());
    for (PJRT_Buffer* buffer : out) Drop(buffer);
  });
  for (PJRT_Buffer* buffer : in) Drop(buffer);
  return seconds;
}

double TimeHostToHost(PJRT_LoadedExecutable* program, const float* data, int repeats) {
  return Time(repeats, [&] {
    PJRT_Buffer *in = Put(data, 8), *out;
    Run(program, 1, &in, &out);
    ReadAndDiscard(out, 8);
    Drop(in);
    Drop(out);
  });
}

// This is about the cheapest call that a plugin has.
double TimeTrivial(int repeats) {
  PJRT_Buffer* buffer = Put(nullptr, 0);
  const double seconds = Time(repeats, [&] { CALL(PJRT_Buffer_ElementType, a.buffer = buffer); });
  Drop(buffer);
  return seconds;
}

double TimePut(const float* data, int count, int read_back, int repeats) {
  return Time(repeats, [&] {
    PJRT_Buffer* buffer = Put(data, count);
    read_back ? ReadAndDiscard(buffer, count) : Wait(buffer);
    Drop(buffer);
  });
}
}
