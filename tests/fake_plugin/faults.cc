#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <stdexcept>

#include "fake.h"

namespace fake {

State& TheState() {
  static State* state = new State;
  return *state;
}

std::optional<PJRT_Error*> InjectFault(const std::string& function) {
  const char* variable = std::getenv("FAKE_PJRT_FAULT");
  const std::string fault = variable ? variable : "";
  if (fault.rfind(function + ":", 0) != 0) return std::nullopt;
  const std::string how = fault.substr(function.size() + 1);

  if (how == "abort") {
    std::fputs("F0101 00:00:00.0 1 fake.cc:1] Check failed: the fake's last words\n", stderr);
    std::abort();
  }
  if (how == "exit") std::exit(0);
  if (how == "throw") throw std::logic_error("thrown on request");
  if (how == "nothing") return nullptr;
  if (how == "noisy") {
    std::puts("noise on standard output");
    std::fputs("noise on standard error\n", stderr);
    std::fflush(stdout);
    return std::nullopt;
  }
  if (how == "block") {
    ++TheState().blocked_calls;
    for (int i = 0; i < 20000 && !TheState().released; ++i) usleep(1000);
    --TheState().blocked_calls;
    return std::nullopt;
  }
  return xlaplug::sdk::NewError(std::stoi(how), "failed on request [\xff]");
}

}  // namespace fake

FAKE_EXPORT int FakeLiveHandles() { return xlaplug::sdk::live_handles; }
FAKE_EXPORT int FakeInitializeCalls() { return fake::TheState().initialize_calls; }
FAKE_EXPORT int FakeBlockedCalls() { return fake::TheState().blocked_calls; }
FAKE_EXPORT void FakeRelease() { fake::TheState().released = true; }
FAKE_EXPORT void FakeSetReady(bool ready) { fake::TheState().ready = ready; }
FAKE_EXPORT const char* FakeRecordedOptions() { return fake::TheState().recorded_options.c_str(); }
