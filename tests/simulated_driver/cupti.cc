// CUPTI's activity API, for kernels only. Like the real one, it has a clock of its own and allows
// one subscriber. It never calls that subscriber back.
#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <cstring>
#include <mutex>
#include <set>
#include <string>
#include <vector>

#include "calls.h"
#include "kernel_observer.h"

using namespace simulated;

namespace {

constexpr int kConcurrentKernel = 10, kNoMoreRecords = 12, kAlreadySubscribed = 39;

// The fields that every version of CUPTI's kernel record begins with.
struct KernelRecord {
  uint32_t kind, configuration[3];
  uint64_t start, end, completed;
  uint32_t device, context, stream, grid[3], block[3], memory[4], correlation;
  int64_t grid_id;
  const char* name;
  char later_fields[144];
};

using RequestBuffer = void(uint8_t** buffer, size_t* size, size_t* most_records);
using ReturnBuffer = void(void* context, uint32_t stream, uint8_t* buffer, size_t size,
                          size_t filled);

struct Activity {
  std::mutex mutex;
  std::vector<KernelRecord> records;
  std::set<std::string> names;
  RequestBuffer* request = nullptr;
  ReturnBuffer* give_back = nullptr;
  std::atomic<bool> is_subscribed = false, has_profiled = false;
  std::atomic<size_t> dropped = 0;
};
Activity& activity = *new Activity;

uint64_t Timestamp(std::chrono::steady_clock::time_point time) {
  return (time.time_since_epoch() + std::chrono::hours(1000)) / std::chrono::nanoseconds(1);
}

void RecordKernel(const KernelRun& run) {
  KernelRecord record = {};
  record.kind = kConcurrentKernel;
  record.start = Timestamp(run.start);
  record.end = Timestamp(run.end);
  record.device = run.device;
  record.context = record.stream = 1;
  std::fill_n(record.grid, 3, 1);
  std::fill_n(record.block, 3, 1);
  std::lock_guard lock(activity.mutex);
  record.name = activity.names.insert(run.name).first->c_str();
  activity.records.push_back(record);
}

int Flush(const char* function) {
  std::lock_guard lock(activity.mutex);
  for (size_t done = 0; done < activity.records.size();) {
    uint8_t* buffer = nullptr;
    size_t size = 0, most_records = 0;
    activity.request(&buffer, &size, &most_records);
    const size_t count = std::min(size / sizeof(KernelRecord), activity.records.size() - done);
    if (count == 0) Fault("The buffer for CUPTI's records is too small.");
    std::memcpy(buffer, &activity.records[done], count * sizeof(KernelRecord));
    activity.give_back(nullptr, 0, buffer, size, count * sizeof(KernelRecord));
    done += count;
  }
  activity.records.clear();
  return Call(function);
}

}  // namespace

extern "C" {

int cuptiGetVersion(unsigned* version) {
  *version = 130000;
  return Call(__func__);
}

int cuptiGetResultString(int, const char** text) {
  *text = "a simulated error";
  return 0;
}

int cuptiGetTimestamp(uint64_t* time) {
  *time = Timestamp(std::chrono::steady_clock::now());
  return Call(__func__);
}

int cuptiSubscribe(void** subscriber) {
  if (auto failure = Call(__func__)) return failure;
  *subscriber = &activity;
  // The real one reports a dropped record in each profile after the first, but loses no kernel.
  activity.dropped = activity.has_profiled.exchange(true) ? 1 : 0;
  return activity.is_subscribed.exchange(true) ? kAlreadySubscribed : 0;
}

int cuptiUnsubscribe() {
  activity.is_subscribed = false;
  return Call(__func__);
}

int cuptiActivityRegisterCallbacks(RequestBuffer* request, ReturnBuffer* give_back) {
  std::lock_guard lock(activity.mutex);
  activity.request = request;
  activity.give_back = give_back;
  return Call(__func__);
}

int cuptiActivityEnable(int kind) {
  if (kind == kConcurrentKernel) ObserveKernels(RecordKernel);
  return Call(__func__);
}

int cuptiActivityDisable(int kind) {
  if (kind == kConcurrentKernel) ObserveKernels(nullptr);
  return Call(__func__);
}

int cuptiActivityFlushAll() { return Flush(__func__); }

int cuptiActivityGetNextRecord(uint8_t* buffer, size_t filled, uint8_t** record) {
  *record = *record ? *record + sizeof(KernelRecord) : buffer;
  return *record < buffer + filled ? 0 : kNoMoreRecords;
}

int cuptiActivityGetNumDroppedRecords(void*, uint32_t, size_t* count) {
  *count = activity.dropped.exchange(0);
  return Call(__func__);
}

SUCCEEDS(cuptiActivitySetAttribute)
SUCCEEDS(cuptiEnableCallback)
SUCCEEDS(cuptiEnableDomain)
SUCCEEDS(cuptiFinalize)
SUCCEEDS(cuptiSetThreadIdType)

}  // extern "C"
