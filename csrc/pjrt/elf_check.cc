#include "pjrt/elf_check.h"

#include <elf.h>

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <cstring>
#include <filesystem>
#include <fstream>

#include "pjrt/error.h"

namespace xlaplug {
namespace {

#if defined(__x86_64__)
constexpr Elf64_Half kThisMachine = EM_X86_64;
#elif defined(__aarch64__)
constexpr Elf64_Half kThisMachine = EM_AARCH64;
#else
constexpr Elf64_Half kThisMachine = EM_NONE;
#endif

std::string MachineName(Elf64_Half machine) {
  if (machine == EM_X86_64) return "x86-64";
  if (machine == EM_AARCH64) return "aarch64";
  return "ELF machine " + std::to_string(machine);
}

template <typename T>
bool ReadAt(std::ifstream& file, uint64_t offset, T& value) {
  file.seekg(static_cast<std::streamoff>(offset));
  return static_cast<bool>(file.read(reinterpret_cast<char*>(&value), sizeof(value)));
}

// The least size that the file must have, according to its headers.
uint64_t DeclaredSize(std::ifstream& file, const Elf64_Ehdr& header) {
  uint64_t size = std::max(header.e_shoff + uint64_t{header.e_shnum} * header.e_shentsize,
                           header.e_phoff + uint64_t{header.e_phnum} * header.e_phentsize);
  Elf64_Phdr segment;
  for (uint64_t i = 0; i < header.e_phnum; ++i) {
    if (!ReadAt(file, header.e_phoff + i * header.e_phentsize, segment)) break;
    size = std::max(size, segment.p_offset + segment.p_filesz);
  }
  return size;
}

}  // namespace

void CheckElfFile(const std::string& path) {
  std::error_code ignored;
  if (!std::filesystem::is_regular_file(path, ignored)) {
    throw LoadError(path, "it is not a regular file", "Give the path of the plugin's .so file.");
  }
  std::ifstream file(path, std::ios::binary);
  if (!file) {
    throw LoadError(path, std::strerror(errno), "Check the file's permissions.");
  }
  const uint64_t size = std::filesystem::file_size(path, ignored);
  auto truncated = [&](uint64_t declared) {
    return LoadError(path,
                     "the file is truncated (" + std::to_string(size) + " bytes of at least " +
                         std::to_string(declared) + ")",
                     "Reinstall or download it again.");
  };

  Elf64_Ehdr header{};
  const bool has_full_header = ReadAt(file, 0, header);
  if (std::memcmp(header.e_ident, ELFMAG, std::min<uint64_t>(size, SELFMAG)) != 0) {
    throw LoadError(path, "it is not a shared library (no ELF header)",
                    "Give the path of the plugin's .so file.");
  }
  if (!has_full_header) throw truncated(sizeof(header));
  if (header.e_ident[EI_CLASS] != ELFCLASS64) {
    throw LoadError(path, "it is not a 64-bit library", "Use the plugin's 64-bit build.");
  }
  if (kThisMachine != EM_NONE && header.e_machine != kThisMachine) {
    throw LoadError(path, "it was built for " + MachineName(header.e_machine),
                    "Use the plugin's build for " + MachineName(kThisMachine) + ".");
  }
  if (header.e_type != ET_DYN) {
    throw LoadError(path, "it is not a shared library", "Link the plugin with -shared.");
  }
  if (uint64_t declared = DeclaredSize(file, header); declared > size) throw truncated(declared);
}

}  // namespace xlaplug
