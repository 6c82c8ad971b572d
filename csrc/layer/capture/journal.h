// One process's part of a recording: its log, and the data files that it shares with the others.
// docs/recording.md describes the format, and xlaplug's _recording/ reads it.
#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>

namespace xlaplug::layer {

// Once the size limit is reached or a write fails, the journal stops, and then only counts calls.
class Journal {
 public:
  Journal(std::string folder, uint64_t limit);

  uint64_t limit() const { return limit_; }
  bool IsStopped() const { return is_stopped_; }
  // `error` is an errno, or 0 if the recording has reached its size limit.
  void Stop(int error);
  void MarkExited();

  // Returns the number of a new call. The first is 1.
  uint64_t CountCall();
  // Appends a line to the log. `fields` is the rest of a JSON object.
  void Append(const char* event, const std::string& fields);
  // Returns the digest under which the data is stored.
  std::optional<std::string> Store(std::string_view data);
  // Stores an array, and returns its number in the log. `fields` describes its type.
  std::optional<uint64_t> StoreArray(const std::string& fields, std::string_view data);

 private:
  class Usage;

  void AppendLocked(const char* event, const std::string& fields);
  void StopLocked(int error);
  void WriteStatus();
  // Returns the file to write, or -1 if it is complete or the journal has stopped.
  int OpenData(const std::string& path, size_t size);

  const std::string folder_;
  const uint64_t limit_;
  std::mutex mutex_;
  int usage_ = -1, log_ = -1;
  uint64_t log_size_ = 0, log_reserved_ = 0, lines_ = 0, calls_ = 0;
  std::atomic<bool> is_stopped_ = false;
  int error_ = 0;
  bool has_exited_ = false;
  std::unordered_map<std::string, uint64_t> arrays_;
};

}  // namespace xlaplug::layer
