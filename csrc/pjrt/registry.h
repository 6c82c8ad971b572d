#pragma once

#include <string>

#include "pjrt/library.h"

namespace xlaplug {

// Loads a plugin once per real path. It is never unloaded: real plugins crash after dlclose.
Library& LoadLibrary(const std::string& path);

}  // namespace xlaplug
