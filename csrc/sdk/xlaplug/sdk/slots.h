// Turns a statement into a PJRT function, and fills the slots of unimplemented functions.
#pragma once

#include <cstring>

#include "xlaplug/sdk/error.h"

namespace xlaplug::sdk {

namespace detail {

// These two are apart from Guarded so that they are compiled once, and not for each function.
[[gnu::cold, gnu::noinline]] inline PJRT_Error* ShortStructError(const char* name) {
  return NewError(PJRT_Error_Code_INVALID_ARGUMENT,
                  name + std::string(" was given a struct that is too short."));
}

[[gnu::cold, gnu::noinline]] inline PJRT_Error* CaughtError(const char* name) {
  try {
    throw;
  } catch (const Error& error) {
    return NewError(error.code, error.what());
  } catch (const std::bad_alloc&) {
    return NewError(PJRT_Error_Code_RESOURCE_EXHAUSTED, "Out of memory.");
  } catch (const std::exception& failure) {
    return NewError(PJRT_Error_Code_INTERNAL, failure.what());
  } catch (...) {
    return NewError(PJRT_Error_Code_INTERNAL, name + std::string(" threw an exception."));
  }
}

}  // namespace detail

template <typename Args>
PJRT_Error* Guarded(const char* name, size_t least_size, Args* args, void (*body)(Args&)) noexcept {
  try {
    if (args == nullptr || args->struct_size < least_size) return detail::ShortStructError(name);
    body(*args);
    return nullptr;
  } catch (...) {
    return detail::CaughtError(name);
  }
}

// The statement sees the arguments as `a`. It needs a PJRT_Api named `table` in scope.
#define XLAPLUG_SDK_SLOT(name, ...) \
  XLAPLUG_SDK_SIZED_SLOT(name, name##_Args_STRUCT_SIZE, __VA_ARGS__)
#define XLAPLUG_SDK_SIZED_SLOT(name, least_size, ...)                                   \
  table.name = [](name##_Args* args) {                                                  \
    return ::xlaplug::sdk::Guarded<name##_Args>(                                        \
        #name, least_size, args, []([[maybe_unused]] name##_Args& a) { __VA_ARGS__; }); \
  }

template <typename List, typename Item>
void Lend(List&& list, Item*& data, size_t& size) {
  data = list.data();
  size = list.size();
}

namespace detail {

// Gives the caller bytes that stay valid until it calls the deleter.
template <typename Args, typename Holder>
void HandOver(std::string bytes, Args& args, Holder*& holder, void (*&deleter)(Holder*)) {
  auto* kept = new std::string(std::move(bytes));
  Lend(*kept, args.serialized_bytes, args.serialized_bytes_size);
  holder = reinterpret_cast<Holder*>(kept);
  deleter = [](Holder* held) { delete reinterpret_cast<std::string*>(held); };
}

}  // namespace detail

[[gnu::cold, gnu::noinline]] inline PJRT_Error* Absent(const char* name) {
  return NewError(PJRT_Error_Code_UNIMPLEMENTED, name + std::string(" is not implemented."));
}

// The SDK implements this version with any header, because callers expect more of a later one.
inline constexpr int kMinorVersion = 81;
inline constexpr size_t kTableSize =
    PJRT_STRUCT_SIZE(PJRT_Api, PJRT_LoadedExecutable_GetDeviceAssignment);

inline void FillWithAbsent(PJRT_Api& table) {
  // Fill every slot first, so that none is null even if the list below omits it.
  PJRT_Error* (*const any)(void*) = [](void*) { return Absent("That function"); };
  for (size_t at = offsetof(PJRT_Api, PJRT_Error_Destroy); at < kTableSize; at += sizeof(any)) {
    std::memcpy(reinterpret_cast<char*>(&table) + at, &any, sizeof(any));
  }
#define XLAPLUG_SDK_ABSENT(name) table.name = [](name##_Args*) { return Absent(#name); }
  XLAPLUG_SDK_ABSENT(PJRT_CopyToDeviceStream_Destroy);
  XLAPLUG_SDK_ABSENT(PJRT_CopyToDeviceStream_AddChunk);
  XLAPLUG_SDK_ABSENT(PJRT_CopyToDeviceStream_TotalBytes);
  XLAPLUG_SDK_ABSENT(PJRT_CopyToDeviceStream_GranuleSize);
  XLAPLUG_SDK_ABSENT(PJRT_CopyToDeviceStream_CurrentBytes);
  XLAPLUG_SDK_ABSENT(PJRT_TopologyDescription_Create);
  XLAPLUG_SDK_ABSENT(PJRT_Compile);
  XLAPLUG_SDK_ABSENT(PJRT_Client_CreateViewOfDeviceBuffer);
  XLAPLUG_SDK_ABSENT(PJRT_ExecuteContext_Create);
  XLAPLUG_SDK_ABSENT(PJRT_ExecuteContext_Destroy);
  XLAPLUG_SDK_ABSENT(PJRT_AsyncHostToDeviceTransferManager_Destroy);
  XLAPLUG_SDK_ABSENT(PJRT_AsyncHostToDeviceTransferManager_TransferData);
  XLAPLUG_SDK_ABSENT(PJRT_Client_CreateBuffersForAsyncHostToDevice);
  XLAPLUG_SDK_ABSENT(PJRT_AsyncHostToDeviceTransferManager_RetrieveBuffer);
  XLAPLUG_SDK_ABSENT(PJRT_AsyncHostToDeviceTransferManager_Device);
  XLAPLUG_SDK_ABSENT(PJRT_AsyncHostToDeviceTransferManager_BufferCount);
  XLAPLUG_SDK_ABSENT(PJRT_AsyncHostToDeviceTransferManager_BufferSize);
  XLAPLUG_SDK_ABSENT(PJRT_AsyncHostToDeviceTransferManager_SetBufferError);
  XLAPLUG_SDK_ABSENT(PJRT_AsyncHostToDeviceTransferManager_AddMetadata);
  XLAPLUG_SDK_ABSENT(PJRT_Client_DmaMap);
  XLAPLUG_SDK_ABSENT(PJRT_Client_DmaUnmap);
  XLAPLUG_SDK_ABSENT(PJRT_TopologyDescription_Deserialize);
  XLAPLUG_SDK_ABSENT(PJRT_Client_CreateAliasBuffer);
  XLAPLUG_SDK_ABSENT(PJRT_Client_FulfillAliasBuffer);
#undef XLAPLUG_SDK_ABSENT
}

}  // namespace xlaplug::sdk
