// Everything for writing a PJRT plugin: subclass xlaplug::sdk::Backend, and name the subclass in
// XLAPLUG_PLUGIN in one source file.
#pragma once

#include "xlaplug/sdk/table.h"

#define XLAPLUG_PLUGIN(BackendType)                                                \
  extern "C" __attribute__((visibility("default"))) const PJRT_Api* GetPjrtApi() { \
    static const PJRT_Api table = ::xlaplug::sdk::MakeTable<BackendType>();        \
    return &table;                                                                 \
  }
