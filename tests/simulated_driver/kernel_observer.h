// How libcuda tells CUPTI about each kernel that has run.
#pragma once

#include <chrono>
#include <string>

namespace simulated {

struct KernelRun {
  std::string name;
  int device;
  std::chrono::steady_clock::time_point start, end;
};

// The observer is called on the stream's thread. Null removes it.
void ObserveKernels(void (*observer)(const KernelRun&));

}  // namespace simulated
