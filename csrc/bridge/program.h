#pragma once

#include "bridge/arrays.h"

namespace xlaplug::bridge {

// Forwards to a LoadedProgram of the Python half. The caller holds the GIL.
std::unique_ptr<sdk::Program> NewProgram(const Object& loaded,
                                         std::shared_ptr<const Arrays> arrays);

}  // namespace xlaplug::bridge
