#pragma once

#include <string>

namespace xlaplug {

// Throws LoadError unless `path` is a whole ELF file for this processor. dlopen maps a truncated
// library and then dies of SIGBUS, and reports one for another processor as a missing file.
void CheckElfFile(const std::string& path);

}  // namespace xlaplug
