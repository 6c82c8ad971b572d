// Divides each device's time among the executions that were launched on it, and keeps the sums in a
// mapped file. xlaplug's _commands/trace/executions.py reads the same layout.
//
// PJRT tells only when an execution ends. So a device is taken to run one execution at a time: the
// oldest of those whose arguments are not still being computed.
#pragma once

#include <atomic>
#include <cstdint>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

namespace xlaplug::layer {

class Recorder;

// The status of an execution whose end the plugin did not report. Others are PJRT's error codes.
inline constexpr uint8_t kEndUnknown = 255;

struct ExecutionRecord {
  uint64_t launch;
  uint64_t start;  // 0 until the device has turned to it
  uint64_t end;    // 0 until it has ended
  uint16_t program;
  uint16_t device;
  uint32_t status;
};

// One device's part of a call to Execute.
struct Execution {
  ExecutionRecord record = {};
  uint64_t number = 0;
  std::list<std::shared_ptr<Execution>>::iterator place_in_queue;
  size_t unfinished_producers = 0;
  uint64_t last_producer_end = 0;
  std::vector<std::shared_ptr<Execution>> consumers;
  std::vector<const void*> handles;
  bool is_awaited = false;
  // The layer must destroy the completion event, because the caller never had it or has let it go.
  bool owns_event = false;
};
using Executions = std::vector<std::shared_ptr<Execution>>;

// An executable's program and devices, as positions in the file's tables.
struct Placement {
  uint16_t program = 0;
  std::vector<uint16_t> devices;
  size_t result_count = 0;
};

// Every function is thread-safe, and none calls a plugin.
class Timeline {
 public:
  static constexpr size_t kPrograms = 4096, kDevices = 1024;
  enum class Role { kResult, kResultEvent, kCompletionEvent };

  static size_t FileSize(uint64_t capacity);
  Timeline(Recorder& recorder, void* file, uint64_t capacity);

  // `fields` describes the program or the device in JSON. Equal fields give the same position.
  uint16_t ProgramOf(const std::string& fields);
  uint16_t DeviceOf(const std::string& fields);
  void CountCompile(uint16_t program, uint64_t nanoseconds);
  void CountLoad(uint16_t program);

  void SetPlacement(const void* executable, std::shared_ptr<const Placement> placement);
  std::shared_ptr<const Placement> PlacementOf(const void* executable);

  // `arguments` has `width` buffers for each device, or is null. The caller counts as waiting from
  // Launch until Return.
  Executions Launch(uint16_t program, const std::vector<uint16_t>& devices,
                    const void* const* const* arguments, size_t width);
  void Return(uint16_t program);
  // The first call gives the time of the end. A later one can only add a failure.
  void Finish(Execution& execution, uint8_t status, const std::string& message);

  // The results and events of an execution are known until it ends, or they are destroyed.
  void AddHandles(const std::shared_ptr<Execution>& execution, const void* const* results,
                  size_t count, const void* completion_event);
  void AddDerivedHandle(const void* result, const void* derived, Role role);
  // Counts the caller as waiting until the handle's execution ends. Returns that one, or null.
  std::shared_ptr<Execution> Await(const void* handle, bool is_certain);
  // Counts the caller as waiting until Return, if the result is not yet computed.
  std::optional<uint16_t> BlockOn(const void* result);
  // Returns true if `may_adopt` and the layer now owns the handle, as a pending completion event.
  bool Forget(const void* handle, bool may_adopt);

 private:
  struct ProgramTotals {
    uint64_t compiles, compile_nanoseconds, loads;
    uint64_t launched, ended, failed, ends_unknown;
    uint64_t device_nanoseconds, queued_nanoseconds, waiting_nanoseconds;
    uint64_t waiting_since;  // 0 while nobody waits
    uint64_t waiters;
  };
  struct DeviceTotals {
    uint64_t launched, busy_nanoseconds;
    uint64_t running_since;  // 0 while it is idle
    uint64_t running_program;
  };
  struct File {
    uint64_t count;
    ProgramTotals programs[kPrograms];
    DeviceTotals devices[kDevices];
  };
  struct Overtaker {
    ExecutionRecord record;
    uint64_t number;
  };
  struct Queue {
    std::list<std::shared_ptr<Execution>> unfinished;
    Execution* running = nullptr;
    std::list<Overtaker> overtakers;
    uint64_t overtaken_until = 0;
  };
  struct Handle {
    std::shared_ptr<Execution> execution;
    Role role;
  };

  uint16_t Intern(std::map<std::string, uint16_t>& known, size_t room, const char* kind,
                  const std::string& fields);
  void Write(const ExecutionRecord& record, uint64_t number);
  void SetStatus(Execution& execution, uint8_t status, const std::string& message);
  void Start(Execution& execution, uint64_t now);
  void StartNext(uint16_t device, uint64_t now);
  void Advance(uint16_t device, uint64_t now);
  void BeginWait(uint16_t program, uint64_t now);
  void EndWait(uint16_t program, uint64_t now);
  void AddHandle(const void* handle, const std::shared_ptr<Execution>& execution, Role role);

  Recorder& recorder_;
  File* const file_;
  const uint64_t capacity_;
  // Most calls find no handle, and this spares them the lock.
  std::atomic<bool> has_handles_ = false;
  std::mutex mutex_;
  std::map<std::string, uint16_t> programs_, devices_;
  std::unordered_map<const void*, std::shared_ptr<const Placement>> placements_;
  std::unordered_map<const void*, Handle> handles_;
  std::unordered_map<uint16_t, Queue> queues_;
};

}  // namespace xlaplug::layer
