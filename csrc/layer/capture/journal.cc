#include "layer/capture/journal.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cinttypes>
#include <cstdio>
#include <cstring>

#include "layer/capture/digest.h"
#include "layer/json.h"
#include "layer/message.h"

namespace xlaplug::layer {
namespace {

// Files are charged in whole blocks, so that the limit also holds for the space on the disk.
constexpr uint64_t kDiskBlock = 4096;
// The status is rewritten in place, which needs no new space when the disk is full.
constexpr size_t kStatusLength = 200, kChecksumLength = 16;

uint64_t InWholeBlocks(uint64_t size) { return (size + kDiskBlock - 1) / kDiskBlock * kDiskBlock; }

std::string WithChecksum(const std::string& json) {
  return Digest(json).substr(0, kChecksumLength) + " " + json + "\n";
}

// Returns an errno, or 0.
int WriteAt(int file, std::string_view data, uint64_t offset) {
  // A write beyond `ulimit -f` would kill the program with SIGXFSZ.
  rlimit largest;
  if (getrlimit(RLIMIT_FSIZE, &largest) == 0 && offset + data.size() > largest.rlim_cur) {
    return EFBIG;
  }
  while (!data.empty()) {
    const ssize_t written = pwrite(file, data.data(), data.size(), offset);
    if (written < 0 && errno == EINTR) continue;
    if (written <= 0) return written < 0 ? errno : EIO;
    data.remove_prefix(written);
    offset += written;
  }
  return 0;
}

}  // namespace

// The counters that all processes share, locked while this object lives. It is a file lock and not
// shared memory, because the ranks of a job may reach the folder through a network.
class Journal::Usage {
 public:
  explicit Usage(Journal& journal) : journal_(journal) {
    SetLock(F_WRLCK);
    char text[64] = {};
    const bool was_read = pread(journal_.usage_, text, sizeof(text) - 1, 0) > 0;
    is_valid_ = was_read && std::sscanf(text, "%" SCNu64 " %" SCNu64, &bytes_, &processes_) == 2;
    if (!is_valid_) journal_.StopLocked(EIO);
  }
  Usage(const Usage&) = delete;
  ~Usage() { SetLock(F_UNLCK); }

  uint64_t AddProcess() {
    ++processes_;
    Save();
    return processes_ - 1;
  }

  bool Charge(uint64_t size) {
    if (bytes_ + size > journal_.limit_) journal_.StopLocked(0);
    if (journal_.IsStopped()) return false;
    bytes_ += size;
    Save();
    return true;
  }

 private:
  void SetLock(short type) const {
    struct flock lock = {};
    lock.l_type = type;
    while (fcntl(journal_.usage_, F_SETLKW, &lock) != 0 && errno == EINTR) {
    }
  }

  void Save() {
    if (!is_valid_) return;
    char text[64];
    std::snprintf(text, sizeof(text), "%020" PRIu64 " %010" PRIu64 "\n", bytes_, processes_);
    if (const int error = WriteAt(journal_.usage_, text, 0)) journal_.StopLocked(error);
  }

  Journal& journal_;
  uint64_t bytes_ = 0, processes_ = 0;
  bool is_valid_;
};

Journal::Journal(std::string folder, uint64_t limit) : folder_(std::move(folder)), limit_(limit) {
  usage_ = open((folder_ + "/usage").c_str(), O_RDWR | O_CLOEXEC);
  if (usage_ >= 0) {
    Usage usage(*this);
    const std::string path = folder_ + "/process-" + std::to_string(usage.AddProcess()) + ".log";
    // The log is made even at the limit, so that it can say what is missing.
    usage.Charge(kDiskBlock);
    log_ = open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (log_ < 0) StopLocked(errno);
  } else {
    StopLocked(errno);
  }
  if (log_ < 0) {
    PrintMessage("process %d is not recorded: %s: %s.", getpid(), folder_.c_str(),
                 std::strerror(error_));
  }
  log_size_ = kChecksumLength + 1 + kStatusLength + 1;
  log_reserved_ = kDiskBlock;
  WriteStatus();
}

void Journal::Stop(int error) {
  std::lock_guard lock(mutex_);
  StopLocked(error);
}

void Journal::StopLocked(int error) {
  if (is_stopped_.exchange(true)) return;
  error_ = error;
  WriteStatus();
}

void Journal::MarkExited() {
  std::lock_guard lock(mutex_);
  has_exited_ = true;
  WriteStatus();
}

uint64_t Journal::CountCall() {
  std::lock_guard lock(mutex_);
  ++calls_;
  WriteStatus();
  return calls_;
}

void Journal::WriteStatus() {
  if (log_ < 0) return;
  std::string json = "{\"lines\": " + std::to_string(lines_) +
                     ", \"calls\": " + std::to_string(calls_) +
                     ", \"exited\": " + (has_exited_ ? "true" : "false") +
                     ", \"stopped\": " + (is_stopped_ ? std::to_string(error_) : "null") + "}";
  json.resize(kStatusLength, ' ');
  if (const int error = WriteAt(log_, WithChecksum(json), 0)) StopLocked(error);
}

void Journal::Append(const char* event, const std::string& fields) {
  std::lock_guard lock(mutex_);
  AppendLocked(event, fields);
}

void Journal::AppendLocked(const char* event, const std::string& fields) {
  if (IsStopped()) return;
  const std::string line = WithChecksum("{\"event\": " + Quoted(event) + ", " + fields + "}");
  if (const uint64_t needed = InWholeBlocks(log_size_ + line.size()); needed > log_reserved_) {
    if (!Usage(*this).Charge(needed - log_reserved_)) return;
    log_reserved_ = needed;
  }
  if (const int error = WriteAt(log_, line, log_size_)) return StopLocked(error);
  log_size_ += line.size();
  ++lines_;
  WriteStatus();
}

int Journal::OpenData(const std::string& path, size_t size) {
  std::lock_guard lock(mutex_);
  if (IsStopped()) return -1;
  Usage usage(*this);
  struct stat found;
  const bool exists = stat(path.c_str(), &found) == 0;
  // A short file has a writer that is still at work, or that died. Both write the same bytes.
  if (exists ? static_cast<size_t>(found.st_size) == size : !usage.Charge(InWholeBlocks(size))) {
    return -1;
  }
  const int file = open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
  if (file < 0) StopLocked(errno);
  return file;
}

std::optional<std::string> Journal::Store(std::string_view data) {
  if (IsStopped()) return std::nullopt;
  const std::string digest = Digest(data), path = folder_ + "/data/" + digest;
  if (const int file = OpenData(path, data.size()); file >= 0) {
    int error = WriteAt(file, data, 0);
    if (close(file) != 0 && error == 0) error = errno;
    if (error != 0) {
      // This gives the space back to the program, which may need it for its own files.
      unlink(path.c_str());
      Stop(error);
    }
  }
  return IsStopped() ? std::nullopt : std::optional(digest);
}

std::optional<uint64_t> Journal::StoreArray(const std::string& fields, std::string_view data) {
  const std::optional<std::string> digest = Store(data);
  if (!digest) return std::nullopt;
  const std::string description = fields + ", \"data\": " + Quoted(*digest);
  std::lock_guard lock(mutex_);
  const auto [entry, is_new] = arrays_.try_emplace(description, arrays_.size());
  if (is_new)
    AppendLocked("array", "\"id\": " + std::to_string(entry->second) + ", " + description);
  return entry->second;
}

}  // namespace xlaplug::layer
