#include "pjrt/out_of_memory.h"

#include <cstdio>
#include <iterator>

namespace xlaplug {
namespace {

// The only message of XLA that the C++ code matches. xlaplug's upstream.py has the others.
constexpr const char* kOutOfMemory = "Out of memory";

std::string FormatBytes(int64_t bytes) {
  static constexpr const char* kUnits[] = {"B", "KiB", "MiB", "GiB", "TiB"};
  double amount = bytes;
  size_t unit = 0;
  for (; amount >= 1024 && unit + 1 < std::size(kUnits); ++unit) amount /= 1024;
  char text[32];
  std::snprintf(text, sizeof(text), "%.4g %s", amount, kUnits[unit]);
  return text;
}

std::string DescribeMemory(const Device& device) {
  const std::string subject = "Memory of device " + std::to_string(device.Id()) + ": ";
  const std::optional<NamedValues> stats = device.MemoryStats();
  if (!stats) return subject + "the plugin keeps no statistics.";
  std::string listed;
  for (const auto& [name, value] : *stats) {
    const int64_t number = std::get<int64_t>(value);
    listed += (listed.empty() ? "" : ", ") + name + "=" +
              (name == "num_allocs" ? std::to_string(number) : FormatBytes(number));
  }
  return subject + listed + ".";
}

}  // namespace

void ThrowIfOutOfMemory(const Error& error, const Device& device) {
  // In asynchronous work, XLA changes the status to INTERNAL.
  const bool was_relabeled = error.code == PJRT_Error_Code_INTERNAL &&
                             error.upstream.find(kOutOfMemory) != std::string::npos;
  if (error.code != PJRT_Error_Code_RESOURCE_EXHAUSTED && !was_relabeled) return;
  std::string memory;
  try {
    memory = DescribeMemory(device);
  } catch (const Error& failure) {
    memory = std::string("There are no memory statistics: ") + failure.what();
  }
  throw Error(PJRT_Error_Code_RESOURCE_EXHAUSTED,
              error.what() + ("\n" + memory) +
                  "\nAllocator options: " + device.client->traits().allocator_options + ".",
              "Delete or donate buffers that are no longer needed, or use smaller arrays; "
              "exe.memory_use() gives what a program needs.",
              error.upstream);
}

}  // namespace xlaplug
