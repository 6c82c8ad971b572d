#include "layer/timing/timeline.h"

#include <algorithm>
#include <utility>

#include "layer/json.h"
#include "layer/recorder.h"

namespace xlaplug::layer {
namespace {

// Callbacks for executions that ran in order may arrive out of order, but only by a moment. So an
// execution counts as having overtaken the running one only if that one goes on for longer than the
// time in question divided by this.
constexpr uint64_t kOvertakingRatio = 8;

}  // namespace

size_t Timeline::FileSize(uint64_t capacity) {
  return sizeof(File) + capacity * sizeof(ExecutionRecord);
}

Timeline::Timeline(Recorder& recorder, void* file, uint64_t capacity)
    : recorder_(recorder), file_(static_cast<File*>(file)), capacity_(capacity) {}

// Position 0 takes all that do not fit in the table.
uint16_t Timeline::Intern(std::map<std::string, uint16_t>& known, size_t room, const char* kind,
                          const std::string& fields) {
  std::lock_guard lock(mutex_);
  if (const auto found = known.find(fields); found != known.end()) return found->second;
  const size_t position = known.size() + 1;
  if (position == room) return 0;
  recorder_.Note(Quoted(kind) + ": " + std::to_string(position) + ", " + fields);
  return known[fields] = position;
}

uint16_t Timeline::ProgramOf(const std::string& fields) {
  return Intern(programs_, kPrograms, "program", fields);
}

uint16_t Timeline::DeviceOf(const std::string& fields) {
  return Intern(devices_, kDevices, "device", fields);
}

void Timeline::CountCompile(uint16_t program, uint64_t nanoseconds) {
  std::lock_guard lock(mutex_);
  ++file_->programs[program].compiles;
  file_->programs[program].compile_nanoseconds += nanoseconds;
}

void Timeline::CountLoad(uint16_t program) {
  std::lock_guard lock(mutex_);
  ++file_->programs[program].loads;
}

void Timeline::SetPlacement(const void* executable, std::shared_ptr<const Placement> placement) {
  std::lock_guard lock(mutex_);
  placements_.erase(executable);
  if (placement) placements_[executable] = std::move(placement);
}

std::shared_ptr<const Placement> Timeline::PlacementOf(const void* executable) {
  std::lock_guard lock(mutex_);
  const auto found = placements_.find(executable);
  return found == placements_.end() ? nullptr : found->second;
}

Executions Timeline::Launch(uint16_t program, const std::vector<uint16_t>& devices,
                            const void* const* const* arguments, size_t width) {
  Executions launched(devices.size());
  std::lock_guard lock(mutex_);
  const uint64_t now = Recorder::Now();
  BeginWait(program, now);
  for (size_t row = 0; row < devices.size(); ++row) {
    const auto& execution = launched[row] = std::make_shared<Execution>();
    execution->record = {now, 0, 0, program, devices[row], 0};
    execution->number = file_->count++;
    ++file_->programs[program].launched;
    ++file_->devices[devices[row]].launched;
    for (size_t i = 0; arguments && arguments[row] && i < width && !handles_.empty(); ++i) {
      const auto found = handles_.find(arguments[row][i]);
      if (found == handles_.end()) continue;
      Executions& consumers = found->second.execution->consumers;
      if (!consumers.empty() && consumers.back() == execution) continue;
      consumers.push_back(execution);
      ++execution->unfinished_producers;
    }
    Queue& queue = queues_[devices[row]];
    execution->place_in_queue = queue.unfinished.insert(queue.unfinished.end(), execution);
    if (!queue.running && execution->unfinished_producers == 0) Start(*execution, now);
    Write(execution->record, execution->number);
  }
  return launched;
}

void Timeline::Return(uint16_t program) {
  std::lock_guard lock(mutex_);
  EndWait(program, Recorder::Now());
}

void Timeline::Finish(Execution& execution, uint8_t status, const std::string& message) {
  std::lock_guard lock(mutex_);
  ExecutionRecord& record = execution.record;
  if (status != 0) SetStatus(execution, status, message);
  if (record.end != 0) return;
  const uint64_t now = Recorder::Now();
  Queue& queue = queues_[record.device];
  ProgramTotals& totals = file_->programs[record.program];
  Advance(record.device, now);
  record.end = now;
  ++totals.ended;
  if (queue.running == &execution) {
    queue.running = nullptr;
    queue.overtakers.clear();
    file_->devices[record.device].running_since = 0;
  } else {
    if (queue.running && execution.unfinished_producers == 0) {
      record.start = std::max({record.launch, execution.last_producer_end,
                               queue.running->record.start, queue.overtaken_until});
      queue.overtakers.push_back({record, execution.number});
      queue.overtaken_until = now;
    }
    record.start = now;
    totals.queued_nanoseconds += now - record.launch;
  }
  Write(record, execution.number);
  if (execution.is_awaited) EndWait(record.program, now);

  for (const void* handle : execution.handles) {
    const auto found = handles_.find(handle);
    if (found != handles_.end() && found->second.execution.get() == &execution) {
      handles_.erase(found);
    }
  }
  has_handles_ = !handles_.empty();
  queue.unfinished.erase(execution.place_in_queue);
  for (const auto& consumer : execution.consumers) {
    --consumer->unfinished_producers;
    consumer->last_producer_end = now;
  }
  StartNext(record.device, now);
  for (const auto& consumer : execution.consumers) StartNext(consumer->record.device, now);
  execution.consumers.clear();
}

void Timeline::SetStatus(Execution& execution, uint8_t status, const std::string& message) {
  ExecutionRecord& record = execution.record;
  ProgramTotals& totals = file_->programs[record.program];
  record.status = status;
  Write(record, execution.number);
  if (status == kEndUnknown) {
    ++totals.ends_unknown;
  } else if (totals.failed++ == 0) {
    recorder_.Note("\"program\": " + std::to_string(record.program) +
                   ", \"failure\": " + Quoted(message));
  }
}

// The first quarter keeps the start of the run, and the rest is a ring that keeps its end.
void Timeline::Write(const ExecutionRecord& record, uint64_t number) {
  const uint64_t kept = capacity_ / 4, ring = capacity_ - kept;
  if (number >= kept && file_->count - number > ring) return;
  const uint64_t slot = number < kept ? number : kept + (number - kept) % ring;
  reinterpret_cast<ExecutionRecord*>(file_ + 1)[slot] = record;
}

void Timeline::Start(Execution& execution, uint64_t now) {
  ExecutionRecord& record = execution.record;
  queues_[record.device].running = &execution;
  record.start = now;
  file_->programs[record.program].queued_nanoseconds += now - record.launch;
  file_->devices[record.device].running_program = record.program;
  file_->devices[record.device].running_since = now;
}

void Timeline::StartNext(uint16_t device, uint64_t now) {
  Queue& queue = queues_[device];
  if (queue.running) return;
  for (const auto& execution : queue.unfinished) {
    if (execution->unfinished_producers != 0) continue;
    Start(*execution, now);
    return Write(execution->record, execution->number);
  }
}

// Gives the device's latest time to the running execution, and to those that have overtaken it.
void Timeline::Advance(uint16_t device, uint64_t now) {
  Queue& queue = queues_[device];
  if (!queue.running) return;
  DeviceTotals& totals = file_->devices[device];
  ProgramTotals& running = file_->programs[totals.running_program];
  running.device_nanoseconds += now - totals.running_since;
  totals.busy_nanoseconds += now - totals.running_since;
  totals.running_since = now;
  queue.overtakers.remove_if([&](const Overtaker& overtaker) {
    const ExecutionRecord& record = overtaker.record;
    const uint64_t taken = record.end - record.start;
    if (now - record.end < taken / kOvertakingRatio) return false;
    running.device_nanoseconds -= taken;
    file_->programs[record.program].device_nanoseconds += taken;
    file_->programs[record.program].queued_nanoseconds -= taken;
    Write(record, overtaker.number);
    return true;
  });
}

void Timeline::BeginWait(uint16_t program, uint64_t now) {
  ProgramTotals& totals = file_->programs[program];
  if (totals.waiters++ == 0) totals.waiting_since = now;
}

void Timeline::EndWait(uint16_t program, uint64_t now) {
  ProgramTotals& totals = file_->programs[program];
  if (--totals.waiters != 0) return;
  totals.waiting_nanoseconds += now - std::exchange(totals.waiting_since, 0);
}

void Timeline::AddHandle(const void* handle, const std::shared_ptr<Execution>& execution,
                         Role role) {
  if (handle == nullptr) return;
  execution->handles.push_back(handle);
  handles_.insert_or_assign(handle, Handle{execution, role});
  has_handles_.store(true, kRelaxed);
}

void Timeline::AddHandles(const std::shared_ptr<Execution>& execution, const void* const* results,
                          size_t count, const void* completion_event) {
  std::lock_guard lock(mutex_);
  if (execution->record.end != 0) return;
  execution->handles.reserve(count + 2);
  for (size_t i = 0; i < count; ++i) AddHandle(results[i], execution, Role::kResult);
  AddHandle(completion_event, execution, Role::kCompletionEvent);
}

void Timeline::AddDerivedHandle(const void* result, const void* derived, Role role) {
  if (!has_handles_) return;
  std::lock_guard lock(mutex_);
  const auto found = handles_.find(result);
  if (found != handles_.end()) AddHandle(derived, std::shared_ptr(found->second.execution), role);
}

std::shared_ptr<Execution> Timeline::Await(const void* handle, bool is_certain) {
  if (!has_handles_) return nullptr;
  std::lock_guard lock(mutex_);
  const auto found = handles_.find(handle);
  if (found == handles_.end()) return nullptr;
  const auto& [execution, role] = found->second;
  // Frameworks put a callback on every completion event, without waiting for it.
  const bool waits = is_certain || role != Role::kCompletionEvent;
  if (waits && !std::exchange(execution->is_awaited, true)) {
    BeginWait(execution->record.program, Recorder::Now());
  }
  return execution;
}

std::optional<uint16_t> Timeline::BlockOn(const void* result) {
  if (!has_handles_) return std::nullopt;
  std::lock_guard lock(mutex_);
  const auto found = handles_.find(result);
  if (found == handles_.end()) return std::nullopt;
  const uint16_t program = found->second.execution->record.program;
  BeginWait(program, Recorder::Now());
  return program;
}

bool Timeline::Forget(const void* handle, bool may_adopt) {
  if (!has_handles_) return false;
  std::lock_guard lock(mutex_);
  const auto found = handles_.find(handle);
  if (found == handles_.end()) return false;
  Execution& execution = *found->second.execution;
  const bool adopts = may_adopt && found->second.role == Role::kCompletionEvent;
  if (adopts) execution.owns_event = true;
  // A caller that polls makes and destroys an event each time, and the list must not keep them all.
  if (!execution.handles.empty() && execution.handles.back() == handle)
    execution.handles.pop_back();
  handles_.erase(found);
  return adopts;
}

}  // namespace xlaplug::layer
