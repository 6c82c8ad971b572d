#include "layer/capture/execution.h"

#include "layer/capture/readback.h"
#include "layer/json.h"

namespace xlaplug::layer {
namespace {

// Returns -1 if the plugin does not tell.
int64_t IdOf(const Plugin& plugin, PJRT_Device* device) {
  const auto found = plugin.TryCall(XLAPLUG_SLOT(PJRT_Device_GetDescription),
                                    [&](auto& args) { args.device = device; });
  if (!found) return -1;
  const auto id = plugin.TryCall(XLAPLUG_SLOT(PJRT_DeviceDescription_Id), [&](auto& args) {
    args.device_description = found->device_description;
  });
  return id ? id->id : -1;
}

bool TalksToHost(const PJRT_ExecuteOptions* options) {
  return options != nullptr && SizeOf(options) >= kOldestOptionsSize &&
         options->num_send_ops + options->num_recv_ops != 0;
}

// A call whose arguments are being read. Each read holds it, and the last one writes its line.
struct UnfinishedCall {
  UnfinishedCall(CaptureState& capture, std::string first_fields, size_t count)
      : state(capture), fields(std::move(first_fields)), arrays(count), sources(count, "null") {
    std::lock_guard lock(state.mutex);
    ++state.unfinished_calls;
  }
  UnfinishedCall(const UnfinishedCall&) = delete;

  ~UnfinishedCall() {
    // An argument is also left without an array if the plugin throws an exception.
    if (problem == nullptr && std::count(arrays.begin(), arrays.end(), std::nullopt) != 0) {
      problem = "unreadable";
    }
    if (problem != nullptr) {
      state.journal.Append("dropped", fields + ", \"reason\": " + Quoted(problem.load()));
    } else {
      const std::string numbers = ListOf(arrays, [](auto array) { return std::to_string(*array); });
      state.journal.Append("call", fields + ", \"arguments\": " + numbers + ", \"sources\": " +
                                       ListOf(sources, [](auto& source) { return source; }));
    }
    std::lock_guard lock(state.mutex);
    --state.unfinished_calls;
    state.call_finished.notify_all();
  }

  CaptureState& state;
  const std::string fields;
  std::vector<std::optional<uint64_t>> arrays;
  std::vector<std::string> sources;
  std::atomic<const char*> problem = nullptr;
};

void RecordArgument(const std::shared_ptr<UnfinishedCall>& call, size_t index, const Plugin& plugin,
                    PJRT_Buffer* buffer, std::chrono::steady_clock::time_point deadline) {
  CaptureState& state = call->state;
  std::shared_ptr<KnownBuffer> known;
  {
    std::lock_guard lock(state.mutex);
    const auto& buffers = state.buffers[plugin.number];
    if (const auto found = buffers.find(buffer); found != buffers.end()) {
      known = found->second;
      call->sources[index] = known->source;
      if ((call->arrays[index] = known->array)) return;
    }
  }
  const BufferType type = TypeOf(plugin, buffer);
  if (type.problem != nullptr) return void(call->problem = type.problem);
  // The limit also bounds the memory that reads take.
  if ((state.bytes_in_transit += type.bytes) > state.journal.limit()) return state.journal.Stop(0);
  ReadBack(plugin, buffer, type, deadline, [=, &state](std::string_view data, const char* problem) {
    if (problem != nullptr) {
      call->problem = problem;
    } else {
      call->arrays[index] = state.journal.StoreArray(type.Describe(), data);
    }
    state.bytes_in_transit -= type.bytes;
    std::lock_guard lock(state.mutex);
    if (known) known->array = call->arrays[index];
  });
}

}  // namespace

KnownExecutable Inspect(const Plugin& plugin, PJRT_LoadedExecutable* loaded, std::string* name) {
  KnownExecutable known;
  if (const auto inner = plugin.TryCall(XLAPLUG_SLOT(PJRT_LoadedExecutable_GetExecutable),
                                        [&](auto& args) { args.loaded_executable = loaded; })) {
    const auto with_inner = [&](auto& args) { args.executable = inner->executable; };
    if (const auto count = plugin.TryCall(XLAPLUG_SLOT(PJRT_Executable_NumOutputs), with_inner)) {
      known.result_count = count->num_outputs;
    }
    if (const auto text = plugin.TryCall(XLAPLUG_SLOT(PJRT_Executable_Name), with_inner)) {
      *name = CopyString(text->executable_name, text->executable_name_size);
    }
    plugin.Destroy(XLAPLUG_INDEX(PJRT_Executable_Destroy), inner->executable);
  }
  const auto placed = plugin.TryCall(XLAPLUG_SLOT(PJRT_LoadedExecutable_AddressableDevices),
                                     [&](auto& args) { args.executable = loaded; });
  for (size_t i = 0; placed && i < placed->num_addressable_devices; ++i) {
    known.device_ids.push_back(IdOf(plugin, placed->addressable_devices[i]));
  }
  return known;
}

CapturedExecution::CapturedExecution(CaptureState& state, const Plugin& plugin,
                                     const PJRT_LoadedExecutable_Execute_Args& args)
    : state_(state), plugin_(plugin), args_(args) {
  std::unique_lock lock(state.mutex);
  const auto& executables = state.executables[plugin.number];
  const auto found = executables.find(args.executable);
  executable_ = found == executables.end() ? std::make_shared<KnownExecutable>() : found->second;
  lock.unlock();
  if (executable_->is_internal) return;
  const std::string target = DescribeTarget();

  lock.lock();
  number_ = state.journal.CountCall();
  if (number_ < state.first_call) {
    ++state.skipped_calls[target];
    return;
  }
  if (number_ >= state.last_call) state.is_past_range = true;
  if (number_ > state.last_call || state.journal.IsStopped()) return;
  for (const auto& [skipped, count] : std::exchange(state.skipped_calls, {})) {
    state.journal.Append("skipped", skipped + ", \"count\": " + std::to_string(count));
  }
  lock.unlock();
  RecordArguments(target);
}

std::string CapturedExecution::DescribeTarget() const {
  std::vector<int64_t> ids = executable_->device_ids;
  if (args_.execute_device != nullptr) ids = {IdOf(plugin_, args_.execute_device)};
  if (ids.size() != args_.num_devices) ids.assign(args_.num_devices, -1);
  const auto& program = executable_->program;
  return "\"program\": " + (program ? std::to_string(*program) : "null") +
         ", \"devices\": " + ListOf(ids);
}

void CapturedExecution::RecordArguments(const std::string& target) {
  const size_t width = args_.num_args, count = args_.num_devices * width;
  const auto call = std::make_shared<UnfinishedCall>(
      state_, "\"number\": " + std::to_string(number_) + ", " + target, count);
  if (!executable_->program) call->problem = "precompiled";
  if (TalksToHost(args_.options)) call->problem = "callbacks";
  if (count != 0 && args_.argument_lists == nullptr) call->problem = "deleted";
  const auto deadline = std::chrono::steady_clock::now() + kReadPatience;
  for (size_t i = 0; i < count && call->problem == nullptr && !state_.journal.IsStopped(); ++i) {
    // The time that earlier arguments took to store must not leave a ready one no time to arrive.
    const auto soon = std::chrono::steady_clock::now() + kReadPatience / 10;
    const bool is_late = state_.bytes_in_transit != 0;
    RecordArgument(call, i, plugin_, args_.argument_lists[i / width][i % width],
                   is_late ? deadline : std::max(deadline, soon));
  }
}

void CapturedExecution::NoteResults() {
  if (executable_->is_internal || !state_.IsActive()) return;
  auto& buffers = state_.buffers[plugin_.number];
  // A result may have taken over the memory of a donated argument that others can write to.
  for (size_t row = 0; row < args_.num_devices; ++row) {
    for (size_t i = 0; i < args_.num_args; ++i) {
      PJRT_Buffer* buffer = args_.argument_lists[row][i];
      if (std::lock_guard lock(state_.mutex); buffers.count(buffer) != 0) continue;
      const auto found = plugin_.TryCall(XLAPLUG_SLOT(PJRT_Buffer_IsDeleted),
                                         [&](auto& args) { args.buffer = buffer; });
      if (found && found->is_deleted) return;
    }
  }
  std::lock_guard lock(state_.mutex);
  for (size_t row = 0; row < args_.num_devices; ++row) {
    for (size_t i = 0; i < executable_->result_count; ++i) {
      const std::string source = ListOf(std::vector<uint64_t>{number_, i, row});
      buffers[args_.output_lists[row][i]] =
          std::make_shared<KnownBuffer>(KnownBuffer{std::nullopt, source});
    }
  }
}

}  // namespace xlaplug::layer
