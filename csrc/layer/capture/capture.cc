#include "layer/capture/capture.h"

#include "layer/json.h"

namespace xlaplug::layer {
namespace {

// The plugin in whose compile this thread is. A plugin that is built on another compiles through
// that one, and the recording must hold the user's program, not what the plugin made of it.
thread_local const Plugin* compiling_plugin = nullptr;

}  // namespace

CapturedCall::CapturedCall(const Plugin& plugin, size_t function, const void* args)
    : plugin_(plugin), function_(function), args_(args), outer_compiler_(compiling_plugin) {
  switch (function) {
    case XLAPLUG_INDEX(PJRT_Client_Compile):
      StartCompile<PJRT_Client_Compile_Args>();
      break;
    case XLAPLUG_INDEX(PJRT_Compile):
      StartCompile<PJRT_Compile_Args>();
      break;
    case XLAPLUG_INDEX(PJRT_LoadedExecutable_Execute):
      execution_.emplace(CaptureState::Get(), plugin, As<PJRT_LoadedExecutable_Execute_Args>());
      break;
    // A handle is forgotten before it is destroyed, because its address may be reused at once.
    case XLAPLUG_INDEX(PJRT_LoadedExecutable_Destroy): {
      CaptureState& state = CaptureState::Get();
      std::lock_guard lock(state.mutex);
      state.executables[plugin.number].erase(As<PJRT_LoadedExecutable_Destroy_Args>().executable);
      break;
    }
    case XLAPLUG_INDEX(PJRT_Buffer_Destroy):
      Forget(As<PJRT_Buffer_Destroy_Args>().buffer);
      break;
    // Whoever has a buffer's address can write to it.
    case XLAPLUG_INDEX(PJRT_Buffer_UnsafePointer):
      Forget(As<PJRT_Buffer_UnsafePointer_Args>().buffer);
      break;
    case XLAPLUG_INDEX(PJRT_Buffer_OpaqueDeviceMemoryDataPointer):
      Forget(As<PJRT_Buffer_OpaqueDeviceMemoryDataPointer_Args>().buffer);
      break;
  }
}

CapturedCall::~CapturedCall() { compiling_plugin = outer_compiler_; }

void CapturedCall::Finish(PJRT_Error* error) {
  if (function_ == XLAPLUG_INDEX(PJRT_Compile)) return FinishCompile(error, nullptr);
  if (function_ == XLAPLUG_INDEX(PJRT_Client_Compile)) {
    return FinishCompile(error, error ? nullptr : As<PJRT_Client_Compile_Args>().executable);
  }
  if (error != nullptr) return;
  switch (function_) {
    case XLAPLUG_INDEX(PJRT_LoadedExecutable_Execute):
      return execution_->NoteResults();
    case XLAPLUG_INDEX(PJRT_Client_BufferFromHostBuffer):
      return NoteUpload(As<PJRT_Client_BufferFromHostBuffer_Args>());
    case XLAPLUG_INDEX(PJRT_Buffer_CopyToDevice): {
      const auto& copy = As<PJRT_Buffer_CopyToDevice_Args>();
      return NoteCopy(copy.buffer, copy.dst_buffer);
    }
    case XLAPLUG_INDEX(PJRT_Buffer_CopyToMemory): {
      const auto& copy = As<PJRT_Buffer_CopyToMemory_Args>();
      return NoteCopy(copy.buffer, copy.dst_buffer);
    }
  }
}

template <typename Args>
void CapturedCall::StartCompile() {
  compiling_plugin = &plugin_;
  const Args& compile = As<Args>();
  const PJRT_Program* program = compile.program;
  CaptureState& state = CaptureState::Get();
  if (outer_compiler_ != nullptr || program == nullptr || !state.IsActive()) return;
  const auto store = [&](const char* data, size_t size) {
    return state.journal.Store({data, data ? size : 0});
  };
  const auto code = store(program->code, program->code_size);
  const auto options = store(compile.compile_options, compile.compile_options_size);
  if (!code || !options) return;
  program_ = state.compile_count++;
  const std::string format = CopyString(program->format, program->format_size);
  state.journal.Append("program",
                       "\"id\": " + std::to_string(*program_) + ", \"format\": " + Quoted(format) +
                           ", \"code\": " + Quoted(*code) + ", \"options\": " + Quoted(*options));
}

void CapturedCall::FinishCompile(PJRT_Error* error, PJRT_LoadedExecutable* loaded) {
  CaptureState& state = CaptureState::Get();
  std::string name;
  if (loaded != nullptr) {
    KnownExecutable known = program_ ? Inspect(plugin_, loaded, &name) : KnownExecutable();
    known.program = program_;
    known.is_internal = outer_compiler_ != nullptr;
    std::lock_guard lock(state.mutex);
    state.executables[plugin_.number][loaded] = std::make_shared<KnownExecutable>(std::move(known));
  }
  if (!program_) return;
  state.journal.Append("compiled", "\"program\": " + std::to_string(*program_) +
                                       ", \"name\": " + Quoted(name) +
                                       ", \"failed\": " + (error ? "true" : "false"));
}

void CapturedCall::NoteUpload(const PJRT_Client_BufferFromHostBuffer_Args& upload) {
  if (ReadEnum(upload.host_buffer_semantics) >= PJRT_HostBufferSemantics_kImmutableZeroCopy) {
    // On a CPU, the buffer may be the caller's own array, which programs do change.
    const auto place = plugin_.TryCall(XLAPLUG_SLOT(PJRT_Buffer_IsOnCpu),
                                       [&](auto& args) { args.buffer = upload.buffer; });
    if (!place || place->is_on_cpu) return;
  }
  CaptureState& state = CaptureState::Get();
  std::lock_guard lock(state.mutex);
  state.buffers[plugin_.number][upload.buffer] = std::make_shared<KnownBuffer>();
}

void CapturedCall::NoteCopy(PJRT_Buffer* original, PJRT_Buffer* copy) {
  CaptureState& state = CaptureState::Get();
  std::lock_guard lock(state.mutex);
  auto& buffers = state.buffers[plugin_.number];
  // A plugin may share the memory, so the copy is only as constant as the original.
  if (buffers.count(original) != 0) buffers[copy] = std::make_shared<KnownBuffer>();
}

void CapturedCall::Forget(PJRT_Buffer* buffer) {
  CaptureState& state = CaptureState::Get();
  std::lock_guard lock(state.mutex);
  state.buffers[plugin_.number].erase(buffer);
}

}  // namespace xlaplug::layer
