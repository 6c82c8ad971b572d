// How much of a plugin's function table may be read.
#pragma once

#include <cstddef>

#include "pjrt_c_api.h"

static_assert(PJRT_API_MAJOR == 0 && PJRT_API_MINOR >= 81,
              "xlaplug needs a pjrt_c_api.h of API 0.81 or later. Name its folder in "
              "XLAPLUG_PJRT_INCLUDE_DIR.");

namespace xlaplug {

// API 0.56 orders its slots differently from every other version.
inline bool HasShuffledSlots(const PJRT_Api& table) {
  return table.pjrt_api_version.minor_version == 56;
}

// Before API 0.57, four slots were added without an update of the table's declared size.
inline size_t TableSize(const PJRT_Api& table) {
  if (table.struct_size != PJRT_STRUCT_SIZE(PJRT_Api, PJRT_Client_TopologyDescription)) {
    return table.struct_size;
  }
  const int minor = table.pjrt_api_version.minor_version;
  if (minor < 40 || minor > 55) return table.struct_size;
  if (minor < 48) return PJRT_STRUCT_SIZE(PJRT_Api, PJRT_Executable_GetCompiledMemoryStats);
  if (minor < 52) return PJRT_STRUCT_SIZE(PJRT_Api, PJRT_Memory_Kind_Id);
  return PJRT_STRUCT_SIZE(PJRT_Api, PJRT_ExecuteContext_Destroy);
}

}  // namespace xlaplug
