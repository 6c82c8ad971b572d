#include "layer/timing/timed_call.h"

#include "layer/timing/programs.h"
#include "layer/tracing.h"

namespace xlaplug::layer {
namespace {

// Holds a completion event until both the launch and the callback are done with it, because a
// plugin may never call back for an event that was destroyed.
struct Watch {
  ~Watch() {
    if (execution->owns_event && event) plugin.Destroy(XLAPLUG_INDEX(PJRT_Event_Destroy), event);
  }

  void End(PJRT_Error* error) const {
    if (error == nullptr) return timeline.Finish(*execution, 0, {});
    timeline.Finish(*execution, CodeOf(plugin, error), MessageOf(plugin, error).value_or(""));
    plugin.Destroy(XLAPLUG_INDEX(PJRT_Error_Destroy), error);
  }

  Timeline& timeline;
  const Plugin& plugin;
  const std::shared_ptr<Execution> execution;
  PJRT_Event* const event;
};

bool EndByCallback(const std::shared_ptr<Watch>& watch) {
  auto* holder = new std::shared_ptr<Watch>(watch);
  const auto accepted = watch->plugin.TryCall(XLAPLUG_SLOT(PJRT_Event_OnReady), [&](auto& args) {
    args.event = watch->event;
    args.user_arg = holder;
    args.callback = [](PJRT_Error* error, void* user_arg) {
      const std::unique_ptr<std::shared_ptr<Watch>> held(
          static_cast<std::shared_ptr<Watch>*>(user_arg));
      (*held)->End(error);
    };
  });
  if (!accepted) delete holder;
  return accepted.has_value();
}

// A plugin that does its work inside Execute needs no callbacks.
bool EndIfReady(const Watch& watch) {
  const auto state = watch.plugin.TryCall(XLAPLUG_SLOT(PJRT_Event_IsReady),
                                          [&](auto& args) { args.event = watch.event; });
  constexpr size_t kAwait = XLAPLUG_INDEX(PJRT_Event_Await);
  if (!state || !state->is_ready || watch.plugin.At(kAwait) == nullptr) return false;
  Padded<PJRT_Event_Await_Args> args;
  args.fields.event = watch.event;
  watch.End(watch.plugin.Call(kAwait, &args));
  return true;
}

std::string_view CodeIn(const PJRT_Program* program) {
  return program && program->code ? std::string_view(program->code, program->code_size) : "";
}

}  // namespace

TimedCall::TimedCall(Timeline& timeline, const Plugin& plugin, Validator* validator,
                     size_t function, void* args)
    : timeline_(timeline),
      plugin_(plugin),
      validator_(validator),
      function_(function),
      args_(args) {
  switch (function) {
    case XLAPLUG_INDEX(PJRT_LoadedExecutable_Execute):
      Launch(As<PJRT_LoadedExecutable_Execute_Args>());
      break;
    case XLAPLUG_INDEX(PJRT_Event_Await):
      ending_ = timeline.Await(As<PJRT_Event_Await_Args>().event, true);
      break;
    case XLAPLUG_INDEX(PJRT_Event_OnReady):
      Listen(As<PJRT_Event_OnReady_Args>());
      break;
    case XLAPLUG_INDEX(PJRT_Buffer_ToHostBuffer):
      if (const auto& read = As<PJRT_Buffer_ToHostBuffer_Args>(); read.dst != nullptr) {
        timeline.Await(read.src, true);
      }
      break;
    case XLAPLUG_INDEX(PJRT_Buffer_CopyRawToHost):
      timeline.Await(As<PJRT_Buffer_CopyRawToHost_Args>().buffer, true);
      break;
    // JAX reads a CPU's results through their addresses, and these block until those are computed.
    case XLAPLUG_INDEX(PJRT_Buffer_IncreaseExternalReferenceCount):
      awaited_ = timeline.BlockOn(As<PJRT_Buffer_IncreaseExternalReferenceCount_Args>().buffer);
      break;
    case XLAPLUG_INDEX(PJRT_Buffer_OpaqueDeviceMemoryDataPointer):
      awaited_ = timeline.BlockOn(As<PJRT_Buffer_OpaqueDeviceMemoryDataPointer_Args>().buffer);
      break;
    case XLAPLUG_INDEX(PJRT_Buffer_UnsafePointer):
      awaited_ = timeline.BlockOn(As<PJRT_Buffer_UnsafePointer_Args>().buffer);
      break;
    // A handle is forgotten before it is destroyed, because its address may be reused at once.
    case XLAPLUG_INDEX(PJRT_LoadedExecutable_Destroy):
      timeline.SetPlacement(As<PJRT_LoadedExecutable_Destroy_Args>().executable, nullptr);
      break;
    case XLAPLUG_INDEX(PJRT_Buffer_Destroy):
      timeline.Forget(As<PJRT_Buffer_Destroy_Args>().buffer, false);
      break;
    case XLAPLUG_INDEX(PJRT_Event_Destroy):
      // The validator must see the call, and its quarantine keeps the event alive.
      is_deferred_ = timeline.Forget(As<PJRT_Event_Destroy_Args>().event, validator == nullptr);
      break;
  }
}

// Executions are left only if the plugin has thrown an exception.
TimedCall::~TimedCall() {
  if (!own_events_.empty()) {
    As<PJRT_LoadedExecutable_Execute_Args>().device_complete_events = nullptr;
  }
  for (const auto& execution : executions_) {
    timeline_.Finish(*execution, PJRT_Error_Code_UNKNOWN, "The plugin threw an exception.");
  }
  if (awaited_) timeline_.Return(*awaited_);
  if (listener_) {
    auto& call = As<PJRT_Event_OnReady_Args>();
    call.callback = listener_->callback;
    call.user_arg = listener_->user_arg;
  }
}

void TimedCall::Finish(PJRT_Error* error, uint64_t nanoseconds) {
  if (placement_) return FinishLaunch(As<PJRT_LoadedExecutable_Execute_Args>(), error);
  if (error != nullptr) {
    if (listener_) delete static_cast<Listener*>(As<PJRT_Event_OnReady_Args>().user_arg);
    return;
  }
  if (ending_) timeline_.Finish(*ending_, 0, {});
  switch (function_) {
    case XLAPLUG_INDEX(PJRT_Client_Compile): {
      const auto& call = As<PJRT_Client_Compile_Args>();
      if (call.executable == nullptr) return;
      const auto placement = Place(timeline_, plugin_, call.executable, CodeIn(call.program));
      return timeline_.CountCompile(placement->program, nanoseconds);
    }
    case XLAPLUG_INDEX(PJRT_Compile): {
      const auto& call = As<PJRT_Compile_Args>();
      const uint16_t program = ProgramOf(timeline_, plugin_, call.executable, CodeIn(call.program));
      return timeline_.CountCompile(program, nanoseconds);
    }
    case XLAPLUG_INDEX(PJRT_Executable_DeserializeAndLoad): {
      const auto& call = As<PJRT_Executable_DeserializeAndLoad_Args>();
      if (call.loaded_executable == nullptr) return;
      const std::string_view code(call.serialized_executable, call.serialized_executable_size);
      return timeline_.CountLoad(Place(timeline_, plugin_, call.loaded_executable, code)->program);
    }
    case XLAPLUG_INDEX(PJRT_Buffer_ReadyEvent): {
      const auto& call = As<PJRT_Buffer_ReadyEvent_Args>();
      return timeline_.AddDerivedHandle(call.buffer, call.event, Timeline::Role::kResultEvent);
    }
    case XLAPLUG_INDEX(PJRT_Buffer_ToHostBuffer): {
      const auto& call = As<PJRT_Buffer_ToHostBuffer_Args>();
      if (call.dst == nullptr) return;
      return timeline_.AddDerivedHandle(call.src, call.event, Timeline::Role::kResultEvent);
    }
    case XLAPLUG_INDEX(PJRT_Buffer_CopyToDevice): {
      const auto& call = As<PJRT_Buffer_CopyToDevice_Args>();
      return timeline_.AddDerivedHandle(call.buffer, call.dst_buffer, Timeline::Role::kResult);
    }
    case XLAPLUG_INDEX(PJRT_Buffer_CopyToMemory): {
      const auto& call = As<PJRT_Buffer_CopyToMemory_Args>();
      return timeline_.AddDerivedHandle(call.buffer, call.dst_buffer, Timeline::Role::kResult);
    }
  }
}

// A plugin may wake the caller before it sets the completion event. On a busy machine the caller
// then takes the processor, and its own work would count as the execution's.
void TimedCall::Listen(PJRT_Event_OnReady_Args& call) {
  auto execution = timeline_.Await(call.event, false);
  if (!execution || call.callback == nullptr) return;
  listener_.emplace(Listener{timeline_, std::move(execution), call.callback, call.user_arg});
  call.user_arg = new Listener(*listener_);
  call.callback = [](PJRT_Error* error, void* user_arg) {
    const std::unique_ptr<Listener> listener(static_cast<Listener*>(user_arg));
    if (error == nullptr) listener->timeline.Finish(*listener->execution, 0, {});
    listener->callback(error, listener->user_arg);
  };
}

void TimedCall::Launch(PJRT_LoadedExecutable_Execute_Args& call) {
  // The plugin is left to reject a call that makes no sense.
  if (call.executable == nullptr || call.num_devices > Timeline::kDevices) return;
  auto placement = timeline_.PlacementOf(call.executable);
  if (!placement) {
    // It was made by a function that the layer does not follow.
    placement = Place(timeline_, plugin_, call.executable, {});
    timeline_.CountLoad(placement->program);
  }
  const bool is_as_placed = !call.execute_device && placement->devices.size() == call.num_devices;
  std::vector<uint16_t> others;
  for (size_t row = 0; !is_as_placed && row < call.num_devices; ++row) {
    others.push_back(DeviceOf(timeline_, plugin_, call.execute_device, row));
  }
  if (call.device_complete_events == nullptr && call.num_devices != 0) {
    own_events_.resize(call.num_devices);
    call.device_complete_events = own_events_.data();
  }
  // A plugin may leave them out.
  std::fill_n(call.device_complete_events, call.num_devices, nullptr);
  executions_ = timeline_.Launch(placement->program, is_as_placed ? placement->devices : others,
                                 reinterpret_cast<const void* const* const*>(call.argument_lists),
                                 call.num_args);
  awaited_ = placement->program;
  placement_ = std::move(placement);
}

void TimedCall::FinishLaunch(PJRT_LoadedExecutable_Execute_Args& call, PJRT_Error* error) {
  const Executions executions = std::exchange(executions_, {});
  for (size_t row = 0; row < executions.size(); ++row) {
    const auto& execution = executions[row];
    if (error != nullptr) {
      timeline_.Finish(*execution, CodeOf(plugin_, error), MessageOf(plugin_, error).value_or(""));
      continue;
    }
    PJRT_Event* event = call.device_complete_events[row];
    const bool is_own = execution->owns_event = !own_events_.empty();
    if (is_own && validator_ != nullptr) validator_->Disown(event);
    const std::shared_ptr<Watch> watch(new Watch{timeline_, plugin_, execution, event});
    if (event == nullptr || !(EndByCallback(watch) || EndIfReady(*watch))) {
      timeline_.Finish(*execution, kEndUnknown, {});
    }
    PJRT_Buffer** results = call.output_lists ? call.output_lists[row] : nullptr;
    timeline_.AddHandles(execution, reinterpret_cast<const void* const*>(results),
                         results ? placement_->result_count : 0, is_own ? nullptr : event);
  }
}

}  // namespace xlaplug::layer
