#pragma once

#include <string>

namespace xlaplug {

// Throws LoadError unless `path` is a complete ELF file for this processor. dlopen crashes with
// SIGBUS on a truncated library, and reports a library for another processor as a missing file.
void CheckElfFile(const std::string& path);

}  // namespace xlaplug
