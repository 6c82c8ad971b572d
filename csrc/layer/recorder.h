// Records the calls of one process in a mapped file, so that a crash loses nothing and a long run
// needs no more memory. xlaplug's _commands/trace/records.py reads the same layout.
#pragma once

#include <atomic>
#include <cstdint>
#include <string>
#include <string_view>

#include "layer/functions.h"
#include "layer/timing/timeline.h"

namespace xlaplug::layer {

inline constexpr auto kRelaxed = std::memory_order_relaxed;

struct Record {
  uint64_t start;
  uint64_t nanoseconds;
  uint64_t bytes;
  uint32_t thread;
  uint16_t function;
  uint8_t plugin;
  uint8_t status;
};

struct Totals {
  std::atomic<uint64_t> calls, nanoseconds, bytes, errors, unimplemented;
  // The handles that the function created and that are still alive. Only validation counts them.
  std::atomic<int64_t> live;
};

struct InFlight {
  std::atomic<uint64_t> thread;  // 0 for a free slot
  std::atomic<uint64_t> start;   // 0 between calls
  std::atomic<uint64_t> function;
};

// Returns this process's rank as its launcher wrote it, or null.
const char* RankInEnvironment();

class Recorder {
 public:
  static bool IsEnabled();
  // Returns null if tracing is off or the file cannot be created. A forked child gets its own file.
  static Recorder* Get();

  static uint64_t Now();
  static uint32_t ThreadId();

  // A nested call is kept, but the totals leave it out, because the outer call includes it.
  void Add(const Record& record, bool is_nested);
  Totals& totals(size_t function) { return file_->totals[function]; }
  // Returns this thread's slot, or null if all slots are taken.
  InFlight* InFlightSlot();

  Timeline& timeline() { return timeline_; }
  // Writes a file whose name is that of the records and `suffix`. Returns errno, or 0.
  int SaveFile(const std::string& suffix, std::string_view data) const;

  // Appends a note. `fields` is a JSON object without its braces.
  void Note(const std::string& fields);
  // Limits notes that could repeat without end. It is true for a function's first hundred.
  bool HasRoomToNote(size_t function) { return notes_made_[function]++ < 100; }

 private:
  static constexpr size_t kThreads = 256;

  struct File {
    std::atomic<uint64_t> count;
    std::atomic<uint64_t> exited;  // when the process called exit, or 0
    Totals totals[kNamedCount];
    InFlight in_flight[kThreads];
  };

  Recorder(std::string path, File* file, void* timeline, uint64_t capacity, int notes);
  static Recorder* Open();

  const std::string path_;
  File* const file_;
  const uint64_t capacity_;
  const int notes_;
  Timeline timeline_;
  std::atomic<uint64_t> notes_made_[kNamedCount] = {};
};

}  // namespace xlaplug::layer
