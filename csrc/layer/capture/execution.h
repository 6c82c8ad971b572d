#pragma once

#include "layer/capture/state.h"

namespace xlaplug::layer {

// Returns what the plugin says about an executable.
KnownExecutable Inspect(const Plugin& plugin, PJRT_LoadedExecutable* loaded, std::string* name);

// Records one execution. Construct it before the call, so that neither a donation nor a crash can
// lose the arguments.
class CapturedExecution {
 public:
  CapturedExecution(CaptureState& state, const Plugin& plugin,
                    const PJRT_LoadedExecutable_Execute_Args& args);

  // Call this if the call succeeded.
  void NoteResults();

 private:
  std::string DescribeTarget() const;
  void RecordArguments(const std::string& target);

  CaptureState& state_;
  const Plugin& plugin_;
  const PJRT_LoadedExecutable_Execute_Args& args_;
  std::shared_ptr<const KnownExecutable> executable_;
  uint64_t number_ = 0;
};

}  // namespace xlaplug::layer
