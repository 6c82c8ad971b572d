#include "layer/timing/profiler.h"

#include <unistd.h>

#include <array>
#include <chrono>
#include <cstdlib>
#include <mutex>
#include <set>
#include <utility>
#include <vector>

#include "layer/at_exit.h"
#include "layer/json.h"
#include "layer/recorder.h"

namespace xlaplug::layer {
namespace {

// pjrt_c_api.h declares none of the extension's structs.
struct ProfilerExtension {
  PJRT_Extension_Base base;
  const void* functions;
};
struct ProfilerFunctions {
  using Function = void*(void* args);
  size_t struct_size;
  void* reserved;
  void (*destroy_error)(void* args);
  void (*read_error)(void* args);
  Function *error_code, *create, *destroy, *start, *stop, *collect;
};
struct ProfilerErrorArgs {
  size_t struct_size;
  void *reserved, *error;
  const char* message;
  size_t message_size;
};
struct ProfilerCreateArgs {
  size_t struct_size;
  const char* options;
  size_t options_size;
  void* session;
};
struct ProfilerSessionArgs {
  size_t struct_size;
  void* session;
};
struct ProfilerDataArgs {
  size_t struct_size;
  void* session;
  char* data;
  size_t size;
};

// A ProfileOptions message of version 1, with the host's events at level 2 and the device's at 1.
constexpr std::string_view kProfileOptions = "\x10\x02\x18\x01\x28\x01";

void NoteProfiler(const Plugin& plugin, const char* state, const std::string& reason = {}) {
  if (Recorder* recorder = Recorder::Get()) {
    recorder->Note("\"owner\": " + std::to_string(plugin.number) +
                   ", \"profiler\": " + Quoted(state) + ", \"reason\": " + Quoted(reason));
  }
}

class Profiler {
 public:
  Profiler(const Plugin& plugin, const ProfilerFunctions& real) : plugin_(plugin), real_(real) {}

  void AddClient(const void* client) {
    Change([&] { clients_.insert(client); });
  }
  void RemoveClient(const void* client) {
    Change([&] { clients_.erase(client); });
  }
  void Exit() {
    Change([&] { has_exited_ = true; });
  }

  void* CreateForProgram(void* args) {
    Change([&] { ++program_sessions_, needs_copy_ = true; });
    void* error = real_.create(args);
    if (error != nullptr) Change([&] { --program_sessions_; });
    return error;
  }

  void* DestroyForProgram(void* args) {
    void* error = real_.destroy(args);
    Change([&] { program_sessions_ -= program_sessions_ != 0; });
    return error;
  }

  void* CollectForProgram(void* args) {
    void* error = real_.collect(args);
    const auto& given = *static_cast<const ProfilerDataArgs*>(args);
    if (error != nullptr || given.data == nullptr) return error;
    Change([&] {
      if (std::exchange(needs_copy_, false)) Save({given.data, given.size});
    });
    return error;
  }

 private:
  // Applies a change, and then starts or ends the layer's session to suit it.
  template <typename Work>
  void Change(Work work) {
    // A forked child has neither the plugin's threads nor a lock that is sure to be free.
    if (getpid() != owner_) return;
    std::lock_guard lock(mutex_);
    work();
    const bool is_wanted = !clients_.empty() && program_sessions_ == 0 && !has_exited_;
    if (is_wanted && !is_running_) Start();
    if (!is_wanted && is_running_) Stop();
  }

  void Start();

  void Stop() {
    is_running_ = false;
    ProfilerDataArgs args = {sizeof(args), session_, nullptr, 0};
    if (CallOnSession(real_.stop) && Succeeds(real_.collect(&args))) {
      // XLA returns its own buffer, but the extension's documentation asks for a second call.
      std::vector<char> buffer(args.data == nullptr ? args.size : 0);
      if (!buffer.empty()) args.data = buffer.data();
      if (buffer.empty() || Succeeds(real_.collect(&args))) Save({args.data, args.size});
    }
    CallOnSession(real_.destroy);
    NoteProfiler(plugin_, "ended");
  }

  void Save(std::string_view data) {
    Recorder* recorder = Recorder::Get();
    if (recorder == nullptr || data.empty()) return;
    const std::string suffix =
        ".profile-" + std::to_string(plugin_.number) + "-" + std::to_string(saved_++);
    if (const int failure = recorder->SaveFile(suffix, data)) {
      return NoteProfiler(plugin_, "failed",
                          std::string("Its data was not saved: ") + std::strerror(failure));
    }
    const uint64_t unix_time =
        std::chrono::system_clock::now().time_since_epoch() / std::chrono::nanoseconds(1);
    const uint64_t now = Recorder::Now();
    recorder->Note("\"owner\": " + std::to_string(plugin_.number) + ", \"xspace\": " +
                   std::to_string(saved_ - 1) + ", \"time\": " + std::to_string(now) +
                   ", \"unix_time\": " + std::to_string(unix_time));
  }

  bool CallOnSession(ProfilerFunctions::Function* function) {
    ProfilerSessionArgs args = {sizeof(args), session_};
    return Succeeds(function(&args));
  }

  bool Succeeds(void* error) {
    if (error == nullptr) return true;
    ProfilerErrorArgs args = {sizeof(args), nullptr, error, nullptr, 0};
    real_.read_error(&args);
    NoteProfiler(plugin_, "failed", CopyString(args.message, args.message_size));
    args.struct_size = offsetof(ProfilerErrorArgs, message);
    real_.destroy_error(&args);
    return false;
  }

  const Plugin& plugin_;
  const ProfilerFunctions real_;
  const pid_t owner_ = getpid();
  std::mutex mutex_;
  std::set<const void*> clients_;
  size_t program_sessions_ = 0, saved_ = 0;
  bool is_running_ = false, has_exited_ = false, needs_copy_ = false;
  void* session_ = nullptr;
};

// These are never freed, because the plugin's table points at them.
struct Interposed {
  Profiler profiler;
  std::vector<void*> extension, functions;
};
std::atomic<Interposed*> interposed[kMaxPlugins];

void EndProfilesAtExit() {
  for (Interposed* one : interposed) {
    if (one != nullptr) one->profiler.Exit();
  }
}

void Profiler::Start() {
  ProfilerCreateArgs args = {sizeof(args), kProfileOptions.data(), kProfileOptions.size(), nullptr};
  if (!Succeeds(real_.create(&args))) return;
  session_ = args.session;
  is_running_ = CallOnSession(real_.start);
  if (!is_running_) return void(CallOnSession(real_.destroy));
  NoteProfiler(plugin_, "started");
  // Handlers run in reverse order, so this precedes those of the libraries that have just started.
  [[maybe_unused]] static const bool is_registered = (RunAtExit(EndProfilesAtExit), true);
}

template <size_t kPlugin, void* (Profiler::*kMember)(void*)>
void* ProfilerThunk(void* args) {
  return (interposed[kPlugin].load()->profiler.*kMember)(args);
}

template <void* (Profiler::*kMember)(void*), size_t... kPlugins>
ProfilerFunctions::Function* ProfilerThunkFor(size_t plugin, std::index_sequence<kPlugins...>) {
  return std::array{ProfilerThunk<kPlugins, kMember>...}[plugin];
}

const ProfilerExtension* FindProfiler(const PJRT_Api& table) {
  const PJRT_Extension_Base* next = table.extension_start;
  // The chain may be a loop.
  for (int i = 0; next != nullptr && i < 1000; ++i, next = next->next) {
    if (ReadEnum(next->type) != PJRT_Extension_Type_Profiler) continue;
    const auto* found = reinterpret_cast<const ProfilerExtension*>(next);
    const auto fits = [](const void* any, size_t least) {
      return any != nullptr && SizeOf(any) >= least && SizeOf(any) < kImplausibleSize;
    };
    if (!fits(found, sizeof(*found)) || !fits(found->functions, sizeof(ProfilerFunctions))) break;
    const auto& all = *static_cast<const ProfilerFunctions*>(found->functions);
    const bool is_complete = all.destroy_error && all.read_error && all.create && all.destroy &&
                             all.start && all.stop && all.collect;
    return is_complete ? found : nullptr;
  }
  return nullptr;
}

// The copy keeps the size and the later fields of the plugin's version.
std::vector<void*> CopyOfStruct(const void* original) {
  std::vector<void*> copy(SizeOf(original) / sizeof(void*) + 1);
  std::memcpy(copy.data(), original, SizeOf(original));
  return copy;
}

}  // namespace

bool IsProfilingEnabled() {
  const char* value = std::getenv("_XLAPLUG_TRACE_PROFILE");
  return value != nullptr && *value != '\0' && Recorder::IsEnabled();
}

PJRT_Extension_Base* InterposeProfiler(const Plugin& plugin) {
  const ProfilerExtension* found = FindProfiler(*plugin.table);
  if (found == nullptr) {
    NoteProfiler(plugin, "absent");
    return plugin.table->extension_start;
  }
  ProfilerFunctions functions = *static_cast<const ProfilerFunctions*>(found->functions);
  auto* made =
      new Interposed{{plugin, functions}, CopyOfStruct(found), CopyOfStruct(found->functions)};
  constexpr auto kPlugins = std::make_index_sequence<kMaxPlugins>();
  functions.create = ProfilerThunkFor<&Profiler::CreateForProgram>(plugin.number, kPlugins);
  functions.destroy = ProfilerThunkFor<&Profiler::DestroyForProgram>(plugin.number, kPlugins);
  functions.collect = ProfilerThunkFor<&Profiler::CollectForProgram>(plugin.number, kPlugins);
  std::memcpy(made->functions.data(), &functions, sizeof(functions));
  ProfilerExtension extension = *found;
  extension.base.next = plugin.table->extension_start;
  extension.functions = made->functions.data();
  std::memcpy(made->extension.data(), &extension, sizeof(extension));
  interposed[plugin.number] = made;
  return reinterpret_cast<PJRT_Extension_Base*>(made->extension.data());
}

void ProfileNewClient(const Plugin& plugin, const void* client) {
  if (Interposed* one = interposed[plugin.number]) one->profiler.AddClient(client);
}

void ProfileClientEnd(const Plugin& plugin, const void* client) {
  if (Interposed* one = interposed[plugin.number]) one->profiler.RemoveClient(client);
}

}  // namespace xlaplug::layer
