// Keeps programs and their arguments for `xlaplug trace --record`.
#pragma once

#include "layer/capture/execution.h"

namespace xlaplug::layer {

inline constexpr size_t kCapturedFunctions[] = {
    XLAPLUG_INDEX(PJRT_Client_Compile),
    XLAPLUG_INDEX(PJRT_Compile),
    XLAPLUG_INDEX(PJRT_LoadedExecutable_Execute),
    XLAPLUG_INDEX(PJRT_LoadedExecutable_Destroy),
    XLAPLUG_INDEX(PJRT_Client_BufferFromHostBuffer),
    XLAPLUG_INDEX(PJRT_Buffer_CopyToDevice),
    XLAPLUG_INDEX(PJRT_Buffer_CopyToMemory),
    XLAPLUG_INDEX(PJRT_Buffer_UnsafePointer),
    XLAPLUG_INDEX(PJRT_Buffer_OpaqueDeviceMemoryDataPointer),
    XLAPLUG_INDEX(PJRT_Buffer_Destroy),
};

// Follows one call of those functions. Construct it before the call, and call Finish afterwards.
class CapturedCall {
 public:
  // `args` must be safe to read.
  CapturedCall(const Plugin& plugin, size_t function, const void* args);
  CapturedCall(const CapturedCall&) = delete;
  CapturedCall& operator=(const CapturedCall&) = delete;
  ~CapturedCall();

  void Finish(PJRT_Error* error);

 private:
  template <typename Args>
  const Args& As() const {
    return *static_cast<const Args*>(args_);
  }
  template <typename Args>
  void StartCompile();
  void FinishCompile(PJRT_Error* error, PJRT_LoadedExecutable* loaded);
  void NoteUpload(const PJRT_Client_BufferFromHostBuffer_Args& upload);
  void NoteCopy(PJRT_Buffer* original, PJRT_Buffer* copy);
  void Forget(PJRT_Buffer* buffer);

  const Plugin& plugin_;
  const size_t function_;
  const void* const args_;
  const Plugin* const outer_compiler_;
  std::optional<uint64_t> program_;
  std::optional<CapturedExecution> execution_;
};

}  // namespace xlaplug::layer
