// Creates buffers from host arrays and from other libraries' device memory.
#pragma once

#include <memory>

#include "pjrt/buffer.h"

namespace xlaplug {

// Copies `array`, which the caller may change as soon as this returns. `spec` may be null.
Buffer CopyFromHost(const Destination& target, const HostArray& array, SharedSpec spec = nullptr);

// Lets the plugin use the array's memory without a copy, if it can. `owner` is released, on any
// thread, when the plugin no longer needs that memory.
Buffer ShareFromHost(const Destination& target, const HostArray& array,
                     std::shared_ptr<void> owner);

// Wraps memory that another library has on `device`, and that is ready when `stream` is. `owner` is
// released, on any thread, when neither the buffer nor work on it needs that memory.
Buffer ViewOnDevice(const Device& device, const HostArray& array, intptr_t stream,
                    std::shared_ptr<void> owner);

}  // namespace xlaplug
