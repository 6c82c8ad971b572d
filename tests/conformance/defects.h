// What the files that plant defects in the real CPU plugin share.
#pragma once

#include <string>

#include "pjrt_c_api.h"

inline const PJRT_Api* real;
inline PJRT_Api table;
// The value of the variable DEFECT.
inline std::string defect;

// `a` is the arguments, and `call()` the real function.
#define REPLACE(function, ...)                                              \
  table.function = []([[maybe_unused]] function##_Args* a) -> PJRT_Error* { \
    [[maybe_unused]] const auto call = [&] { return real->function(a); };   \
    __VA_ARGS__;                                                            \
  };
#define PLANT(name, function, ...) \
  if (defect == name) REPLACE(function, __VA_ARGS__)
#define AFTER(name, function, ...) \
  PLANT(name, function, if (auto* error = call()) return error; __VA_ARGS__; return nullptr)
#define BEFORE(name, function, ...) PLANT(name, function, __VA_ARGS__; return call())

// Declares a function's arguments, zeroed and with their size.
#define ARGS(function, name) \
  function##_Args name{};    \
  name.struct_size = sizeof(name)

// The real plugin has no topologies to create, and says so with the status UNIMPLEMENTED.
inline PJRT_Error* Unimplemented() {
  ARGS(PJRT_TopologyDescription_Create, args);
  return real->PJRT_TopologyDescription_Create(&args);
}

void PlantInPrograms();
void PlantInTransfers();
void PlantInStore();
