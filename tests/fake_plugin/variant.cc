// The part that is built once for each variant, with these macros.
#include <cstddef>
#include <cstdlib>

#include "tables.h"

#ifndef MAJOR
#define MAJOR PJRT_API_MAJOR
#endif
#ifndef MINOR
#define MINOR PJRT_API_MINOR
#endif
#ifndef TABLE_SIZE
#define TABLE_SIZE sizeof(PJRT_Api)
#endif
#ifndef REQUIRED_TAIL
#define REQUIRED_TAIL 0
#endif
#ifndef ENTRY
#define ENTRY GetPjrtApi
#endif
#ifndef RESULT
#define RESULT &table
#endif

FAKE_EXPORT const PJRT_Api* ENTRY() {
  // This chain of extensions is a loop, which the caller must survive.
  static PJRT_Extension_Base extension = {sizeof(extension), PJRT_Extension_Type_Example,
                                          &extension};
  [[maybe_unused]] static const PJRT_Api table = [] {
    PJRT_Api filled{};
    filled.struct_size = TABLE_SIZE;
    filled.extension_start = &extension;
    filled.pjrt_api_version = {sizeof(PJRT_Api_Version), nullptr, MAJOR, MINOR};
    // This is an environment variable, so that one build can lack any function.
    const char* null_slot = std::getenv("FAKE_PJRT_NULL_SLOT");
    fake::FillTable(filled, null_slot ? null_slot : "", REQUIRED_TAIL);
#ifdef ACCELERATOR
    fake::FillAcceleratorTable(filled, null_slot ? null_slot : "");
#endif
    return filled;
  }();
  return RESULT;
}
