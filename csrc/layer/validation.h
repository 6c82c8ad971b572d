// Checks a caller's use of the API. docs/tracing.md states the rules.
#pragma once

#include "layer/handles.h"

namespace xlaplug::layer {

// Whether the arguments are there, and of a size that some version of the API gives them.
bool AreReadable(size_t function, const void* args);

class Validator {
 public:
  static bool IsWanted();

  explicit Validator(const Plugin& plugin) : plugin_(plugin), handles_(plugin) {}

  // Makes a call of any named function, and reports what is wrong with it.
  PJRT_Error* Call(size_t function, void* args);
  void ReportLeaks();

 private:
  void CheckSizes(size_t function, const void* args);
  void CheckAlive(size_t function, void* handle, const std::string& role);
  void CheckInputs(size_t function, const void* args);
  PJRT_Error* Destroy(size_t function, void* args);
  void NoteOutputs(size_t function, const void* args);
  void NoteResults(const PJRT_LoadedExecutable_Execute_Args& args);

  const Plugin& plugin_;
  Handles handles_;
};

}  // namespace xlaplug::layer
