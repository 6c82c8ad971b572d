// What a process knows about its live executables and buffers while it is recorded.
#pragma once

#include <condition_variable>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <unordered_map>
#include <vector>

#include "layer/capture/journal.h"
#include "layer/plugin.h"

namespace xlaplug::layer {

struct KnownExecutable {
  // The number of its compile in the log. It has none if it was loaded in compiled form.
  std::optional<uint64_t> program;
  // Another plugin compiled it, as a part of its own work. Its calls are not the user's.
  bool is_internal = false;
  size_t result_count = 0;
  std::vector<int64_t> device_ids;
};

// Only a buffer whose content cannot change has one of these. Any other is read at each call.
struct KnownBuffer {
  // Its number in the log, once it has been read.
  std::optional<uint64_t> array;
  // The call, the result and the row that made it, as JSON.
  std::string source = "null";
};

struct CaptureState {
  // Returns this process's state. A forked child gets one of its own.
  static CaptureState& Get();

  CaptureState();

  Journal journal;
  const uint64_t first_call, last_call;
  // This is false once the range of calls has ended or the journal has stopped.
  bool IsActive() const { return !is_past_range && !journal.IsStopped(); }
  std::atomic<bool> is_past_range = false;
  std::atomic<uint64_t> compile_count = 0, bytes_in_transit = 0;

  // This guards the fields below, and is never held during a call into a plugin.
  std::mutex mutex;
  std::unordered_map<void*, std::shared_ptr<const KnownExecutable>> executables[kMaxPlugins];
  std::unordered_map<void*, std::shared_ptr<KnownBuffer>> buffers[kMaxPlugins];
  // How often each program ran on each set of devices before the range. Ranks are matched by this.
  std::map<std::string, uint64_t> skipped_calls;
  size_t unfinished_calls = 0;
  std::condition_variable call_finished;
};

// How long the program is held up for a call's arguments, and at exit for the calls that are left.
inline constexpr std::chrono::seconds kReadPatience{5};

bool IsCaptureEnabled();

}  // namespace xlaplug::layer
