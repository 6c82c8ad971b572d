#include "layer/recorder.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <utility>

#include "layer/at_exit.h"
#include "layer/json.h"
#include "layer/message.h"

namespace xlaplug::layer {
namespace {

constexpr const char* kFolderVariable = "_XLAPLUG_TRACE_FOLDER";
constexpr const char* kLimitVariable = "_XLAPLUG_TRACE_LIMIT";

std::mutex open_mutex;
std::atomic<bool> was_opened = false;
Recorder* current = nullptr;

struct ThreadState {
  ~ThreadState() {
    if (slot != nullptr) std::exchange(slot, nullptr)->thread = 0;
  }
  uint32_t id = 0;
  InFlight* slot = nullptr;
};
thread_local ThreadState this_thread;

void ResetInChild() {
  open_mutex.unlock();
  was_opened = false;
  current = nullptr;
  this_thread.id = 0;
  this_thread.slot = nullptr;
}

std::string ReadCommandLine() {
  char text[512];
  const int file = open("/proc/self/cmdline", O_RDONLY | O_CLOEXEC);
  const ssize_t size = read(file, text, sizeof(text));
  close(file);
  return {text, static_cast<size_t>(std::max<ssize_t>(size, 0))};
}

std::string DescribeProcess() {
  std::string fields = "\"pid\": " + std::to_string(getpid()) +
                       ", \"command\": " + Quoted(ReadCommandLine()) + ", \"functions\": [";
  for (size_t i = 0; i < kNamedCount; ++i) fields += (i ? ", " : "") + Quoted(NameOf(i));
  fields += "]";
  const char* rank = RankInEnvironment();
  return rank ? fields + ", \"rank\": " + Quoted(rank) : fields;
}

// Returns null and leaves the reason in errno if it fails, or if `file` is not open.
void* MapAndClose(int file, size_t size) {
  if (file < 0) return nullptr;
  // The mapping holds this lock until the process ends, which tells the reader when that was.
  flock(file, LOCK_EX | LOCK_NB);
  // Reserve the space now, because a full disk would later kill the program with SIGBUS.
  errno = posix_fallocate(file, 0, size);
  void* mapped =
      errno ? MAP_FAILED : mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  const int failure = errno;
  close(file);
  errno = failure;
  return mapped == MAP_FAILED ? nullptr : mapped;
}

// An execution comes with several calls, so these reach about as far back as the calls do.
uint64_t ExecutionsToKeep(uint64_t calls) { return calls / 2 + 1; }

}  // namespace

const char* RankInEnvironment() {
  for (const char* variable : {"RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID"}) {
    if (const char* rank = std::getenv(variable)) return rank;
  }
  return nullptr;
}

bool Recorder::IsEnabled() {
  const char* folder = std::getenv(kFolderVariable);
  return folder && *folder && std::getenv(kLimitVariable);
}

Recorder* Recorder::Get() {
  if (was_opened.load(std::memory_order_acquire)) return current;
  [[maybe_unused]] static const int registered = [] {
    RunAtExit([] {
      if (current != nullptr) current->file_->exited = Now();
    });
    return pthread_atfork([] { open_mutex.lock(); }, [] { open_mutex.unlock(); }, ResetInChild);
  }();
  std::lock_guard lock(open_mutex);
  if (!was_opened && IsEnabled()) current = Open();
  was_opened = true;
  return current;
}

Recorder::Recorder(std::string path, File* file, void* timeline, uint64_t capacity, int notes)
    : path_(std::move(path)),
      file_(file),
      capacity_(capacity),
      notes_(notes),
      timeline_(*this, timeline, ExecutionsToKeep(capacity)) {}

Recorder* Recorder::Open() {
  const uint64_t capacity = std::max(std::atoll(std::getenv(kLimitVariable)), 1LL);
  const size_t size = sizeof(File) + capacity * sizeof(Record);
  std::string path = std::getenv(kFolderVariable) + std::string("/XXXXXX");
  const int file = mkostemp(path.data(), O_CLOEXEC);
  void* mapped = MapAndClose(file, size);
  const int flags = O_CREAT | O_CLOEXEC;
  void* timeline = mapped ? MapAndClose(open((path + ".runs").c_str(), O_RDWR | flags, 0600),
                                        Timeline::FileSize(ExecutionsToKeep(capacity)))
                          : nullptr;
  const int notes =
      timeline ? open((path + ".notes").c_str(), O_WRONLY | O_APPEND | flags, 0600) : -1;
  if (notes < 0) {
    const char* hint = errno == ENOENT ? "It started after the traced command had ended"
                                       : "Check TMPDIR, or lower --limit";
    PrintMessage("process %d is not traced: %s: %s. %s.", getpid(), path.c_str(),
                 std::strerror(errno), hint);
  }
  if (notes < 0) return nullptr;
  auto* recorder = new Recorder(path, static_cast<File*>(mapped), timeline, capacity, notes);
  recorder->Note(DescribeProcess() + ", \"threads\": " + std::to_string(kThreads));
  return recorder;
}

uint64_t Recorder::Now() {
  return std::chrono::steady_clock::now().time_since_epoch() / std::chrono::nanoseconds(1);
}

uint32_t Recorder::ThreadId() {
  if (this_thread.id == 0) this_thread.id = syscall(SYS_gettid);
  return this_thread.id;
}

void Recorder::Add(const Record& record, bool is_nested) {
  if (!is_nested) {
    Totals& sum = totals(record.function);
    sum.calls.fetch_add(1, kRelaxed);
    sum.nanoseconds.fetch_add(record.nanoseconds, kRelaxed);
    if (record.bytes != 0) sum.bytes.fetch_add(record.bytes, kRelaxed);
    if (record.status != 0)
      ++(record.status == PJRT_Error_Code_UNIMPLEMENTED ? sum.unimplemented : sum.errors);
  }

  // The first quarter keeps the start of the run, and the rest is a ring that keeps its end.
  const uint64_t number = file_->count.fetch_add(1, kRelaxed), kept = capacity_ / 4;
  const uint64_t slot = number < capacity_ ? number : kept + (number - kept) % (capacity_ - kept);
  // When the ring wraps around, two threads may write one slot. Atomics keep each word intact.
  uint64_t words[sizeof(Record) / sizeof(uint64_t)];
  std::memcpy(words, &record, sizeof(words));
  auto* target = reinterpret_cast<std::atomic<uint64_t>*>(file_ + 1) + slot * std::size(words);
  for (uint64_t word : words) target++->store(word, kRelaxed);
}

InFlight* Recorder::InFlightSlot() {
  ThreadState& state = this_thread;
  for (size_t i = 0; state.slot == nullptr && i < kThreads; ++i) {
    uint64_t free = 0;
    InFlight& slot = file_->in_flight[i];
    if (slot.thread == 0 && slot.thread.compare_exchange_strong(free, ThreadId()))
      state.slot = &slot;
  }
  return state.slot;
}

int Recorder::SaveFile(const std::string& suffix, std::string_view data) const {
  std::FILE* file = std::fopen((path_ + suffix).c_str(), "we");
  if (file == nullptr) return errno;
  const int failure = std::fwrite(data.data(), 1, data.size(), file) == data.size() ? 0 : errno;
  return std::fclose(file) == 0 ? failure : errno;
}

void Recorder::Note(const std::string& fields) {
  const std::string line = "{" + fields + "}\n";
  [[maybe_unused]] const ssize_t written = write(notes_, line.data(), line.size());
}

}  // namespace xlaplug::layer
