// Tells the timeline about the calls that make programs, launch them and wait for their results.
#pragma once

#include "layer/plugin.h"
#include "layer/timing/timeline.h"
#include "layer/validation.h"

namespace xlaplug::layer {

// Construct it before the call, and call Finish afterwards.
class TimedCall {
 public:
  static constexpr bool Follows(size_t function) {
    switch (function) {
      case XLAPLUG_INDEX(PJRT_Client_Compile):
      case XLAPLUG_INDEX(PJRT_Compile):
      case XLAPLUG_INDEX(PJRT_Executable_DeserializeAndLoad):
      case XLAPLUG_INDEX(PJRT_LoadedExecutable_Execute):
      case XLAPLUG_INDEX(PJRT_LoadedExecutable_Destroy):
      case XLAPLUG_INDEX(PJRT_Buffer_ReadyEvent):
      case XLAPLUG_INDEX(PJRT_Buffer_ToHostBuffer):
      case XLAPLUG_INDEX(PJRT_Buffer_CopyRawToHost):
      case XLAPLUG_INDEX(PJRT_Buffer_CopyToDevice):
      case XLAPLUG_INDEX(PJRT_Buffer_CopyToMemory):
      case XLAPLUG_INDEX(PJRT_Buffer_IncreaseExternalReferenceCount):
      case XLAPLUG_INDEX(PJRT_Buffer_OpaqueDeviceMemoryDataPointer):
      case XLAPLUG_INDEX(PJRT_Buffer_UnsafePointer):
      case XLAPLUG_INDEX(PJRT_Buffer_Destroy):
      case XLAPLUG_INDEX(PJRT_Event_Await):
      case XLAPLUG_INDEX(PJRT_Event_OnReady):
      case XLAPLUG_INDEX(PJRT_Event_Destroy):
        return true;
      default:
        return false;
    }
  }

  // `args` must be safe to read. `validator` is null if validation is off.
  TimedCall(Timeline& timeline, const Plugin& plugin, Validator* validator, size_t function,
            void* args);
  TimedCall(const TimedCall&) = delete;
  TimedCall& operator=(const TimedCall&) = delete;
  ~TimedCall();

  // The call must then not be forwarded. It destroys an event that the layer still needs, and the
  // layer will destroy that later.
  bool is_deferred() const { return is_deferred_; }
  void Finish(PJRT_Error* error, uint64_t nanoseconds);

 private:
  // The caller's own callback for an event of an execution.
  struct Listener {
    Timeline& timeline;
    std::shared_ptr<Execution> execution;
    PJRT_Event_OnReadyCallback callback;
    void* user_arg;
  };

  template <typename Args>
  Args& As() const {
    return *static_cast<Args*>(args_);
  }
  void Listen(PJRT_Event_OnReady_Args& call);
  void Launch(PJRT_LoadedExecutable_Execute_Args& call);
  void FinishLaunch(PJRT_LoadedExecutable_Execute_Args& call, PJRT_Error* error);

  Timeline& timeline_;
  const Plugin& plugin_;
  Validator* const validator_;
  const size_t function_;
  void* const args_;
  bool is_deferred_ = false;
  // The program for which the caller waits as long as this call lasts.
  std::optional<uint16_t> awaited_;
  // The execution that has ended if this call succeeds.
  std::shared_ptr<Execution> ending_;
  // The plugin gets a copy on the heap, because it may call back before this call returns.
  std::optional<Listener> listener_;
  std::shared_ptr<const Placement> placement_;
  Executions executions_;
  // These are the completion events if the caller has asked for none.
  std::vector<PJRT_Event*> own_events_;
};

}  // namespace xlaplug::layer
