#include "layer/wrapping.h"

#include <dlfcn.h>
#include <unistd.h>

#include <array>
#include <utility>
#include <vector>

#include "layer/capture/capture.h"
#include "layer/message.h"
#include "layer/padding.h"
#include "layer/timing/profiler.h"
#include "layer/timing/timed_call.h"
#include "layer/tracing.h"
#include "layer/validation.h"

namespace xlaplug::layer {
namespace {

struct Wrapped {
  explicit Wrapped(Plugin real) : plugin(std::move(real)) {}

  Plugin plugin;
  pid_t owner = getpid();
  std::vector<void*> table;
  bool traces = Recorder::IsEnabled();
  std::optional<Validator> validator;
};

// These are never freed, because a plugin's threads may still make calls while the process exits.
Wrapped* wrapped[kMaxPlugins];
std::mutex wrap_mutex;

PJRT_Error* Forward(Wrapped& target, size_t function, void* args) {
  return target.validator ? target.validator->Call(function, args)
                          : CallPadded(target.plugin, function, args);
}

PJRT_Error* ForwardTraced(Wrapped& target, Recorder& recorder, size_t function, void* args) {
  const bool is_readable = AreReadable(function, args);
  TracedCall call(recorder, target.plugin, function, is_readable ? args : nullptr);
  // The timeline must learn of every destroyed handle, because the address may be reused.
  const bool is_skipped = call.is_nested() && function != XLAPLUG_INDEX(PJRT_Buffer_Destroy) &&
                          function != XLAPLUG_INDEX(PJRT_Event_Destroy) &&
                          function != XLAPLUG_INDEX(PJRT_LoadedExecutable_Destroy);
  if (!is_readable || is_skipped || !TimedCall::Follows(function)) {
    PJRT_Error* error = Forward(target, function, args);
    call.Finish(error);
    return error;
  }
  Validator* validator = target.validator ? &*target.validator : nullptr;
  TimedCall timed(recorder.timeline(), target.plugin, validator, function, args);
  PJRT_Error* error = timed.is_deferred() ? nullptr : Forward(target, function, args);
  timed.Finish(error, call.Finish(error));
  return error;
}

// The profiler starts and stops outside the traced calls, so that the trace times only the plugin.
[[gnu::noinline]] PJRT_Error* ForwardProfiled(Wrapped& target, Recorder& recorder, size_t function,
                                              void* args) {
  if (function == XLAPLUG_INDEX(PJRT_Client_Destroy) && AreReadable(function, args)) {
    ProfileClientEnd(target.plugin, static_cast<PJRT_Client_Destroy_Args*>(args)->client);
  }
  PJRT_Error* error = ForwardTraced(target, recorder, function, args);
  if (function == XLAPLUG_INDEX(PJRT_Client_Create) && !error && AreReadable(function, args)) {
    ProfileNewClient(target.plugin, static_cast<PJRT_Client_Create_Args*>(args)->client);
  }
  return error;
}

[[gnu::noinline]] PJRT_Error* Dispatch(void* args, size_t function, size_t plugin) {
  Wrapped& target = *wrapped[plugin];
  Recorder* recorder = target.traces ? Recorder::Get() : nullptr;
  if (recorder == nullptr) return Forward(target, function, args);
  return ForwardProfiled(target, *recorder, function, args);
}

// The capture lies outside the traced call, so that the trace times only the plugin.
PJRT_Error* DispatchCaptured(void* args, size_t function, size_t plugin) {
  if (!AreReadable(function, args)) return Dispatch(args, function, plugin);
  CapturedCall call(wrapped[plugin]->plugin, function, args);
  PJRT_Error* error = Dispatch(args, function, plugin);
  call.Finish(error);
  return error;
}

// A PJRT function does not know which table it was called through, so each slot needs a thunk.
template <size_t kNumber>
PJRT_Error* Thunk(void* args) {
  return Dispatch(args, kNumber % kNamedCount, kNumber / kNamedCount);
}

template <size_t... kNumbers>
constexpr auto MakeThunks(std::index_sequence<kNumbers...>) {
  return std::array<Plugin::Function*, sizeof...(kNumbers)>{Thunk<kNumbers>...};
}
constexpr auto kThunks = MakeThunks(std::make_index_sequence<kMaxPlugins * kNamedCount>());

// The functions that a capture follows have thunks of their own, so it costs nothing when it is
// off.
template <size_t kNumber>
PJRT_Error* CapturingThunk(void* args) {
  constexpr size_t kCount = std::size(kCapturedFunctions);
  return DispatchCaptured(args, kCapturedFunctions[kNumber % kCount], kNumber / kCount);
}

template <size_t... kNumbers>
constexpr auto MakeCapturingThunks(std::index_sequence<kNumbers...>) {
  return std::array<Plugin::Function*, sizeof...(kNumbers)>{CapturingThunk<kNumbers>...};
}
constexpr auto kCapturingThunks =
    MakeCapturingThunks(std::make_index_sequence<kMaxPlugins * std::size(kCapturedFunctions)>());

std::string LibraryAt(const void* code) {
  Dl_info library = {};
  dladdr(code, &library);
  return library.dli_fname ? library.dli_fname : "";
}

void FillTable(Wrapped& made) {
  const Plugin& plugin = made.plugin;
  // Some callers read a slot without checking the table's size. The padding gives them null.
  made.table.resize((TableSize(*plugin.table) + kImplausibleSize) / sizeof(void*));
  std::memcpy(made.table.data(), plugin.table, TableSize(*plugin.table));
  const size_t count = made.traces || made.validator ? kNamedCount : kDeclaredCount;
  const auto replace = [&](size_t function, Plugin::Function* thunk) {
    if (plugin.At(function) == nullptr) return;
    made.table[kFirstSlot / sizeof(void*) + function] = reinterpret_cast<void*>(thunk);
  };
  for (size_t function = 0; function < count; ++function) {
    replace(function, kThunks[plugin.number * kNamedCount + function]);
  }
  if (!IsCaptureEnabled()) return;
  size_t next = plugin.number * std::size(kCapturedFunctions);
  for (const size_t function : kCapturedFunctions) replace(function, kCapturingThunks[next++]);
}

// A table may already be wrapped, by another installation's layer or through a shim's copy.
bool IsWrapped(const PJRT_Api* table) {
  const auto is_in_layer = [&](size_t function) {
    const auto* code = reinterpret_cast<const void*>(Plugin{table, "", 0}.At(function));
    return LibraryAt(code).find("libxlaplug_layer") != std::string::npos;
  };
  // A shim that compiles in its own way may change the program, so a capture goes in front of it.
  return is_in_layer(0) && (!IsCaptureEnabled() || is_in_layer(XLAPLUG_INDEX(PJRT_Client_Compile)));
}

// This runs after the program's own exit handlers, which may still destroy handles.
[[gnu::destructor]] void ReportLeaks() {
  for (Wrapped* one : wrapped) {
    if (one && one->validator && !one->traces && one->owner == getpid())
      one->validator->ReportLeaks();
  }
}

}  // namespace

const PJRT_Api* Wrap(const PJRT_Api* table, const void* code) {
  if (table == nullptr || table->struct_size < kFirstSlot ||
      table->struct_size > 16 * kImplausibleSize ||
      table->pjrt_api_version.major_version != PJRT_API_MAJOR || HasShuffledSlots(*table)) {
    return table;
  }
  if (IsWrapped(table)) return table;
  const std::string path = LibraryAt(code);

  std::lock_guard lock(wrap_mutex);
  for (int number = 0; number < static_cast<int>(kMaxPlugins); ++number) {
    Wrapped*& one = wrapped[number];
    if (one == nullptr) {
      one = new Wrapped(Plugin{table, path, number});
      if (Validator::IsEnabled()) one->validator.emplace(one->plugin);
      FillTable(*one);
      if (one->traces) RecordPlugin(one->plugin);
      if (IsProfilingEnabled()) {
        one->table[offsetof(PJRT_Api, extension_start) / sizeof(void*)] =
            InterposeProfiler(one->plugin);
      }
    }
    const auto* ours = reinterpret_cast<const PJRT_Api*>(one->table.data());
    if (table == ours || table == one->plugin.table) return ours;
  }
  PrintMessage("%s is not wrapped: the layer is limited to %zu plugins.", path.c_str(),
               kMaxPlugins);
  return table;
}

}  // namespace xlaplug::layer
