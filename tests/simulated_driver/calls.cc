#include "calls.h"

#include <fcntl.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <string>

namespace simulated {
namespace {

std::string WithoutVersion(std::string function) {
  return function.substr(0, function.rfind("_v"));
}

void Log(const std::string& function, Details details) {
  static const char* const path = getenv("SIMULATED_CUDA_LOG");
  static const int file = path ? open(path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600) : -1;
  if (!path) return;
  std::string line = "{\"call\": \"" + function + "\", \"pid\": " + std::to_string(getpid());
  for (const auto& [name, value] : details) {
    line += std::string(", \"") + name + "\": " + std::to_string(value);
  }
  line += "}\n";
  // One write for each line keeps the lines of several threads and processes whole.
  if (write(file, line.data(), line.size()) < 0) Fault("The call log cannot be written.");
}

int RequestedFailure(const std::string& function) {
  const char* requested = getenv("SIMULATED_CUDA_FAIL");
  if (!requested) return 0;
  const std::string list = std::string(",") + requested, key = "," + function + "=";
  const size_t found = list.find(key);
  if (found == std::string::npos) return 0;
  const std::string outcome = list.substr(found + key.size());
  if (outcome.rfind("kill", 0) == 0) raise(SIGKILL);
  if (outcome.rfind("crash", 0) == 0) raise(SIGSEGV);
  return std::stoi(outcome);
}

}  // namespace

Status Call(const char* function, Details details) {
  const std::string name = WithoutVersion(function);
  Log(name, details);
  return {RequestedFailure(name)};
}

long Setting(const char* name, long otherwise) {
  const char* text = getenv((std::string("SIMULATED_CUDA_") + name).c_str());
  return text ? std::stol(text) : otherwise;
}

void Fault(const char* what) {
  fprintf(stderr, "Simulated CUDA driver: %s\n", what);
  abort();
}

void* NewHandle() {
  // The chain keeps every handle reachable, because some have no function that frees them.
  struct Handle {
    char bytes[64];
    Handle* previous;
  };
  static std::atomic<Handle*> last;
  auto* handle = new Handle();
  handle->previous = last.exchange(handle);
  return handle;
}

}  // namespace simulated
