// A plugin that is built on the SDK, for behaviour that the real plugins cannot be made to show.
// Its programs return their arguments, and it has only the functions that FillTable lists.
//
// FAKE_PJRT_FAULT=<function>:<how> makes one function misbehave, where <how> is a status code,
// abort, exit, throw, nothing (succeed without doing the work), noisy, or block (until
// FakeRelease). variant.cc lists what is chosen when the plugin is built.
#pragma once

#include <atomic>
#include <mutex>
#include <optional>
#include <string>

#include "tables.h"
#include "xlaplug/sdk/options.h"
#include "xlaplug/sdk/store.h"

namespace fake {

struct State {
  std::atomic<int> initialize_calls = 0;
  std::atomic<int> blocked_calls = 0;
  std::atomic<bool> released = false;
  // What every event reports. There are no callbacks.
  std::atomic<bool> ready = true;
  // Clients may be created on several threads at once, and each writes these.
  std::mutex recording;
  std::string recorded_options;
  std::string exchanged;
  size_t required_tail = 0;
};
State& TheState();

// Returns what `function` must return instead of doing its work, or nothing if it has no fault.
std::optional<PJRT_Error*> InjectFault(const std::string& function);

// Given a store and the option num_nodes, exchanges the option tag with every other node.
void Exchange(xlaplug::sdk::Options& options, const xlaplug::sdk::Store& store);

// The SDK's whole table over the fake's backend, without faults.
const PJRT_Api& WorkingTable();

}  // namespace fake
