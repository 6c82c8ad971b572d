// The ways in which an array from outside becomes a buffer.
#pragma once

#include <memory>

#include "pjrt/buffer.h"

namespace xlaplug {

// Copies `array`, which the caller may change as soon as this returns. `spec` may be null.
Buffer CopyFromHost(const Place& place, const HostArray& array, SharedSpec spec = nullptr);

// Lets the plugin use the array's own memory if it can. `owner` is dropped, on any thread, once
// the plugin has no more use for that memory.
Buffer ShareFromHost(const Place& place, const HostArray& array, std::shared_ptr<void> owner);

// Wraps memory that another library has on `device`, and which is ready once `stream` is. `owner`
// is dropped, on any thread, once neither the buffer nor work on it needs that memory.
Buffer ViewOnDevice(const Device& device, const HostArray& array, intptr_t stream,
                    std::shared_ptr<void> owner);

}  // namespace xlaplug
