// The functions of a PJRT table, numbered by their position in it.
#pragma once

#include <algorithm>
#include <cstddef>
#include <iterator>

#include "pjrt_c_api.h"

namespace xlaplug::layer {

inline constexpr size_t kFirstSlot = offsetof(PJRT_Api, PJRT_Error_Destroy);
#define XLAPLUG_INDEX(function) \
  ((offsetof(PJRT_Api, function) - ::xlaplug::layer::kFirstSlot) / sizeof(void*))

struct Declared {
  const char* name;
  size_t struct_size;
};
inline constexpr Declared kDeclared[] = {
#define XLAPLUG_FUNCTION(function) {#function, function##_Args_STRUCT_SIZE},
#include "pjrt_functions.inc"
#undef XLAPLUG_FUNCTION
};

// The functions after API 0.81. A trace names and times them even if the header lacks them.
inline constexpr size_t kFirstLater = XLAPLUG_INDEX(PJRT_LoadedExecutable_GetDeviceAssignment) + 1;
inline constexpr const char* kLater[] = {
    "PJRT_Client_CreateErrorBuffer",
    "PJRT_AsyncHostToDeviceTransferManager_TransferLiteral",
    "PJRT_Buffer_CopyRawToHostFuture",
    "PJRT_Device_PoisonExecution",
    "PJRT_Device_CreateAsyncTrackingEvent",
    "PJRT_AsyncTrackingEvent_Destroy",
    "PJRT_Executable_GetCompileOptions",
    "PJRT_Buffer_DonateWithControlDependency",
    "PJRT_Event_Create",
    "PJRT_Event_Set",
    "PJRT_Device_GetAttributes",
    "PJRT_Client_Load",
    "PJRT_LoadedExecutable_AddressableDeviceLogicalIds",
    "PJRT_Buffer_Bitcast",
    "PJRT_Error_ForEachPayload",
    "PJRT_TopologyDescription_Fingerprint",
    "PJRT_Executable_ParameterMemoryKinds",
    "PJRT_Device_ClearMemoryStats",
    "PJRT_TopologyDescription_MakeCanonicalShapeForMemorySpace",
    "PJRT_TopologyDescription_GetMemorySpaceKindIds",
};

inline constexpr size_t kDeclaredCount = std::size(kDeclared);
inline constexpr size_t kNamedCount = std::max(kDeclaredCount, kFirstLater + std::size(kLater));

constexpr const char* NameOf(size_t function) {
  return function < kDeclaredCount ? kDeclared[function].name : kLater[function - kFirstLater];
}

// Every struct begins with its size.
inline size_t SizeOf(const void* any) { return *static_cast<const size_t*>(any); }

// No struct will ever be this large, so such a size means that the field was never set.
inline constexpr size_t kImplausibleSize = 4096;
inline constexpr size_t kOldestOptionsSize = PJRT_STRUCT_SIZE(PJRT_ExecuteOptions, launch_id);

// The smallest struct_size that any API version gives to the arguments of a declared function.
constexpr size_t OldestSize(size_t function) {
#define XLAPLUG_OLDEST_LAST_FIELD(name, field) \
  case XLAPLUG_INDEX(name):                    \
    return PJRT_STRUCT_SIZE(name##_Args, field)
  switch (function) {
    XLAPLUG_OLDEST_LAST_FIELD(PJRT_Plugin_Attributes, attributes);
    XLAPLUG_OLDEST_LAST_FIELD(PJRT_Client_Create, client);
    XLAPLUG_OLDEST_LAST_FIELD(PJRT_Client_CreateViewOfDeviceBuffer, buffer);
    XLAPLUG_OLDEST_LAST_FIELD(PJRT_Device_AddressableMemories, memories);
    XLAPLUG_OLDEST_LAST_FIELD(PJRT_Device_MemoryStats, peak_pool_bytes_is_set);
    XLAPLUG_OLDEST_LAST_FIELD(PJRT_Executable_GetCompiledMemoryStats, temp_size_in_bytes);
    XLAPLUG_OLDEST_LAST_FIELD(PJRT_Executable_DeserializeAndLoad, loaded_executable);
#if PJRT_API_MINOR >= 85
    XLAPLUG_OLDEST_LAST_FIELD(PJRT_Client_CreateErrorBuffer, buffer);
    XLAPLUG_OLDEST_LAST_FIELD(PJRT_Device_PoisonExecution, poisoned);
#endif
    default:
      return kDeclared[function].struct_size;
  }
#undef XLAPLUG_OLDEST_LAST_FIELD
}

// For these two, old headers left the last field out of the size, although the caller has it.
constexpr bool WasUnderstated(size_t function) {
  return function == XLAPLUG_INDEX(PJRT_Plugin_Attributes) ||
         function == XLAPLUG_INDEX(PJRT_Device_AddressableMemories);
}

}  // namespace xlaplug::layer
