#include "layer/capture/state.h"

#include <pthread.h>
#include <unistd.h>

#include <cstdlib>

#include "layer/at_exit.h"
#include "layer/capture/digest.h"
#include "layer/json.h"
#include "layer/recorder.h"

namespace xlaplug::layer {
namespace {

// _commands/trace/recording.py sets these. They are copied at the first use, since a program may
// clear its environment.
struct CaptureSettings {
  static const CaptureSettings& Get() {
    static const auto* settings = new CaptureSettings;
    return *settings;
  }
  static std::string Text(const char* name) {
    const char* value = std::getenv(name);
    return value ? value : "";
  }
  static uint64_t Number(const char* name) {
    return std::strtoull(Text(name).c_str(), nullptr, 10);
  }

  std::string folder = Text("_XLAPLUG_RECORD_FOLDER");
  uint64_t size = Number("_XLAPLUG_RECORD_SIZE");
  uint64_t first = Number("_XLAPLUG_RECORD_FIRST"), last = Number("_XLAPLUG_RECORD_LAST");
};

std::mutex state_mutex;
// This is never freed, because a plugin's threads may still make calls while the process exits.
std::atomic<CaptureState*> process_state = nullptr;

void FinishAtExit() {
  CaptureState* state = process_state;
  if (state == nullptr) return;
  std::unique_lock lock(state->mutex);
  state->call_finished.wait_for(lock, kReadPatience, [&] { return state->unfinished_calls == 0; });
  state->journal.MarkExited();
}

}  // namespace

bool IsCaptureEnabled() { return !CaptureSettings::Get().folder.empty(); }

CaptureState& CaptureState::Get() {
  if (CaptureState* state = process_state) return *state;
  [[maybe_unused]] static const int registered = [] {
    RunAtExit(FinishAtExit);
    return pthread_atfork([] { state_mutex.lock(); }, [] { state_mutex.unlock(); },
                          [] {
                            process_state = nullptr;
                            state_mutex.unlock();
                          });
  }();
  std::lock_guard lock(state_mutex);
  if (process_state == nullptr) process_state = new CaptureState;
  return *process_state;
}

CaptureState::CaptureState()
    : journal(CaptureSettings::Get().folder, CaptureSettings::Get().size),
      first_call(CaptureSettings::Get().first),
      last_call(CaptureSettings::Get().last) {
  // The job's id is the key to its coordinator, so only a digest is kept.
  const std::string job = Digest(CaptureSettings::Text("XLAPLUG_JOB_ID")).substr(0, 16);
  const char* rank = RankInEnvironment();
  journal.Append("process", "\"pid\": " + std::to_string(getpid()) + ", \"rank\": " +
                                Quoted(rank ? rank : "") + ", \"job\": " + Quoted(job) +
                                ", \"xla_flags\": " + Quoted(CaptureSettings::Text("XLA_FLAGS")));
}

}  // namespace xlaplug::layer
