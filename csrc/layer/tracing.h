#pragma once

#include "layer/plugin.h"
#include "layer/recorder.h"

namespace xlaplug::layer {

void RecordPlugin(const Plugin& plugin);

// Neither function destroys the error.
uint8_t CodeOf(const Plugin& plugin, PJRT_Error* error);
std::optional<std::string> MessageOf(const Plugin& plugin, PJRT_Error* error);

// Records one call. Construct it before the call, and call Finish afterwards.
class TracedCall {
 public:
  // `args` is null if the arguments are not safe to read.
  TracedCall(Recorder& recorder, const Plugin& plugin, size_t function, const void* args);
  TracedCall(const TracedCall&) = delete;
  TracedCall& operator=(const TracedCall&) = delete;
  ~TracedCall();

  // Whether another plugin makes this call from within one of its own, as a plugin that is built
  // on this one does.
  bool is_nested() const { return outer_plugin_ != nullptr && outer_plugin_ != &plugin_; }

  // Returns how long the call took, in nanoseconds.
  uint64_t Finish(PJRT_Error* error);

 private:
  void Note(const std::string& fields) const;

  Recorder& recorder_;
  const Plugin& plugin_;
  const Plugin* outer_plugin_;
  const void* args_;
  Record record_;
  InFlight* in_flight_;
  // These restore the outer call, because a callback may call the plugin again.
  uint64_t outer_start_ = 0;
  uint64_t outer_function_ = 0;
};

}  // namespace xlaplug::layer
