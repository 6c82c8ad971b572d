// XLA FFI handlers for the tests. Each takes and returns one array of float32.
#include <unistd.h>

#include <atomic>

#include "xla/ffi/api/c_api.h"

namespace {

std::atomic<bool> gate_is_open = true;
std::atomic<bool> gate_fails = false;
std::atomic<int> waiting = 0;

bool StateVersion(XLA_FFI_CallFrame* frame, int minor) {
  auto* question = frame->extension_start;
  if (question == nullptr || question->type != XLA_FFI_Extension_Metadata) return false;
  XLA_FFI_Metadata* answer = reinterpret_cast<XLA_FFI_Metadata_Extension*>(question)->metadata;
  answer->api_version = {XLA_FFI_Api_Version_STRUCT_SIZE, nullptr, 0, minor};
  answer->traits = 0;
  return true;
}

XLA_FFI_Error* Add(XLA_FFI_CallFrame* frame, float amount) {
  const auto* in = static_cast<XLA_FFI_Buffer*>(frame->args.args[0]);
  const auto* out = static_cast<XLA_FFI_Buffer*>(frame->rets.rets[0]);
  for (int64_t i = 0; i < in->dims[0]; ++i) {
    static_cast<float*>(out->data)[i] = static_cast<float*>(in->data)[i] + amount;
  }
  return nullptr;
}

}  // namespace

extern "C" {

int not_a_function = 0;

XLA_FFI_Error* AddOne(XLA_FFI_CallFrame* frame) {
  return StateVersion(frame, 1) ? nullptr : Add(frame, 1);
}

XLA_FFI_Error* FromTheFuture(XLA_FFI_CallFrame* frame) {
  return StateVersion(frame, 999) ? nullptr : Add(frame, 1);
}

// Holds a program back until the test lets it end, in success or failure.
XLA_FFI_Error* Gate(XLA_FFI_CallFrame* frame) {
  if (StateVersion(frame, 1)) return nullptr;
  ++waiting;
  for (int i = 0; i < 30000 && !gate_is_open; ++i) usleep(1000);
  --waiting;
  if (!gate_fails) return Add(frame, 0);
  XLA_FFI_Error_Create_Args args = {XLA_FFI_Error_Create_Args_STRUCT_SIZE, nullptr,
                                    "the gate failed", XLA_FFI_Error_Code_DATA_LOSS};
  return frame->api->XLA_FFI_Error_Create(&args);
}

int IsWaiting() { return waiting; }

void SetGate(bool open, bool fails) {
  gate_fails = fails;
  gate_is_open = open;
}
}
