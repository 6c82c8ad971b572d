// One process's record. It lives in a mapped file, so that a crash loses none of it and a long run
// needs no more memory. core/xlaplug/tracing/records.py reads the same layout.
#pragma once

#include <atomic>
#include <cstdint>
#include <string>

#include "layer/functions.h"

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
  // Handles that the function made and nobody has destroyed. Only validation counts them.
  std::atomic<int64_t> live;
};

struct InFlight {
  std::atomic<uint64_t> thread;  // 0 for a free place
  std::atomic<uint64_t> start;   // 0 between calls
  std::atomic<uint64_t> function;
};

class Recorder {
 public:
  static bool IsWanted();
  // Null when no trace is wanted, or its file cannot be made. A forked child gets its own.
  static Recorder* Get();

  static uint64_t Now();
  static uint32_t ThreadId();

  void Add(const Record& record);
  Totals& totals(size_t function) { return file_->totals[function]; }
  // This thread's place, or null if all are taken.
  InFlight* InFlightPlace();

  // `fields` is the inside of a JSON object.
  void Note(const std::string& fields);
  // For what may happen without end: true for the first hundred of a function.
  bool HasRoomToNote(size_t function) { return notes_made_[function]++ < 100; }

 private:
  static constexpr size_t kThreads = 256;

  struct File {
    std::atomic<uint64_t> count;
    std::atomic<uint64_t> exited;
    Totals totals[kNamedCount];
    InFlight in_flight[kThreads];
  };

  Recorder(File* file, uint64_t capacity, int notes)
      : file_(file), capacity_(capacity), notes_(notes) {}
  static Recorder* Open();

  File* const file_;
  const uint64_t capacity_;
  const int notes_;
  std::atomic<uint64_t> notes_made_[kNamedCount] = {};
};

}  // namespace xlaplug::layer
