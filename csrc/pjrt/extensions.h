// The extension functions that xlaplug calls. pjrt_c_api.h declares none of them.
#pragma once

#include <cstdint>

#include "pjrt/api.h"

namespace xlaplug {

template <typename Args>
constexpr Slot<Args, PJRT_Error*(Args*)> ExtensionSlot(int extension, size_t position,
                                                       const char* name) {
  return {sizeof(PJRT_Extension_Base) + position * sizeof(void*), name, extension};
}

struct GetStreamArgs {
  size_t struct_size;
  PJRT_Device* device;
  intptr_t stream;
};
inline constexpr auto kGetStream = ExtensionSlot<GetStreamArgs>(
    PJRT_Extension_Type_Stream, 0, "PJRT_Get_Stream_For_External_Ready_Events");

struct RegisterHandlerArgs {
  size_t struct_size;
  const char* name;
  size_t name_size;
  void* handler;
  const char* platform;
  size_t platform_size;
  uint32_t traits;
};
inline constexpr auto kRegisterHandler =
    ExtensionSlot<RegisterHandlerArgs>(PJRT_Extension_Type_FFI, 2, "PJRT_FFI_Register_Handler");

}  // namespace xlaplug
