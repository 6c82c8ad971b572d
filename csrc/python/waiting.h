#pragma once

#include <limits>

#include "pjrt/buffer.h"

namespace xlaplug::python {

inline constexpr double kForever = std::numeric_limits<double>::infinity();

// Waits without the GIL and throws the work's error. Python's signal handlers run meanwhile.
void Wait(const std::shared_ptr<const Event>& event, const Device& device);
void Wait(const Buffer& buffer, double seconds = kForever);

}  // namespace xlaplug::python
