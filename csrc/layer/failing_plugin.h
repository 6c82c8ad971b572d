#pragma once

#include <mutex>
#include <string>

#include "pjrt_c_api.h"

namespace xlaplug::layer {

// Returns a plugin that fails to start with this message. Frameworks would crash on a null table.
inline const PJRT_Api* FailingPlugin(const std::string& reason) {
  static std::mutex mutex;
  static std::string& message = *new std::string;
  static const PJRT_Api table = [] {
    const auto fail = [](auto*) {
      std::lock_guard lock(mutex);
      return reinterpret_cast<PJRT_Error*>(new std::string(message));
    };
    PJRT_Api api{};
    // This claims API 0.81, because later callers may expect a function table inside an error.
    api.struct_size = PJRT_STRUCT_SIZE(PJRT_Api, PJRT_LoadedExecutable_GetDeviceAssignment);
    api.pjrt_api_version = {PJRT_Api_Version_STRUCT_SIZE, nullptr, 0, 81};
    api.PJRT_Error_Destroy = [](auto* args) { delete reinterpret_cast<std::string*>(args->error); };
    api.PJRT_Error_Message = [](auto* args) {
      const auto& text = *reinterpret_cast<const std::string*>(args->error);
      args->message = text.data();
      args->message_size = text.size();
    };
    api.PJRT_Error_GetCode = [](auto* args) -> PJRT_Error* {
      args->code = PJRT_Error_Code_FAILED_PRECONDITION;
      return nullptr;
    };
    api.PJRT_Plugin_Initialize = fail;
    api.PJRT_Plugin_Attributes = fail;
    api.PJRT_Client_Create = fail;
    api.PJRT_TopologyDescription_Create = fail;
    return api;
  }();
  std::lock_guard lock(mutex);
  message = "The xlaplug layer has no plugin: " + reason;
  return &table;
}

}  // namespace xlaplug::layer
