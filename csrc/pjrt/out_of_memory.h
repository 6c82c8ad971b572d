// Adds memory statistics and a hint to out-of-memory errors.
#pragma once

#include "pjrt/device.h"

namespace xlaplug {

void ThrowIfOutOfMemory(const Error& error, const Device& device);

// Runs `work` on a device, and explains an error that comes from a failed rank or a lack of memory.
template <typename Work>
auto ExplainErrors(const Device& device, Work work) {
  try {
    return work();
  } catch (const Error& error) {
    device.client->ThrowIfRankFailed(error);
    ThrowIfOutOfMemory(error, device);
    throw;
  }
}

}  // namespace xlaplug
