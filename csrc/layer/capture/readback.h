// Copies a buffer from the plugin to the host, in a way that cannot deadlock the program.
#pragma once

#include <chrono>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "layer/plugin.h"

namespace xlaplug::layer {

struct BufferType {
  // Returns the fields of a JSON object.
  std::string Describe() const;

  const char* dtype = nullptr;
  std::vector<int64_t> dims;
  std::vector<int64_t> minor_to_major;
  size_t bytes = 0;
  // This is set, to a reason in the log's words, if the buffer cannot be recorded.
  const char* problem = nullptr;
};

BufferType TypeOf(const Plugin& plugin, PJRT_Buffer* buffer);

// Receives the buffer's bytes, or else a reason in the log's words.
using ReadCallback = std::function<void(std::string_view data, const char* problem)>;

// Calls `done` before it returns, if the data arrives by the deadline. Otherwise the plugin's
// thread calls it later: the buffer may be waiting for something that the caller has yet to do.
void ReadBack(const Plugin& plugin, PJRT_Buffer* buffer, const BufferType& type,
              std::chrono::steady_clock::time_point deadline, ReadCallback done);

}  // namespace xlaplug::layer
