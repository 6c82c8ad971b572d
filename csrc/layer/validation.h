// Checks a caller's use of the API. docs/tracing.md states the rules.
#pragma once

#include "layer/handles.h"

namespace xlaplug::layer {

// Whether the arguments are not null, and have a size that is valid in some API version.
bool AreReadable(size_t function, const void* args);

class Validator {
 public:
  static bool IsEnabled();

  explicit Validator(const Plugin& plugin) : plugin_(plugin), handles_(plugin) {}

  // Calls any named function, and reports the rules that the call breaks.
  PJRT_Error* Call(size_t function, void* args);
  // Stops tracking a handle that belongs to the layer, not to the caller.
  void Disown(void* handle) { handles_.Forget(handle); }
  void ReportLeaks();

 private:
  void CheckSizes(size_t function, const void* args);
  void CheckAlive(size_t function, void* handle, const std::string& role);
  void CheckInputs(size_t function, const void* args);
  PJRT_Error* Destroy(size_t function, void* args);
  void TrackOutputs(size_t function, const void* args);
  void TrackResults(const PJRT_LoadedExecutable_Execute_Args& args);

  const Plugin& plugin_;
  Handles handles_;
};

}  // namespace xlaplug::layer
