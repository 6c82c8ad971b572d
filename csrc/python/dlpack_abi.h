// The binary layout of DLPack 1, and its names for element types.
#pragma once

#include <cstdint>
#include <string>

#include "pjrt/shape.h"

namespace xlaplug::dlpack {

inline constexpr int32_t kCpu = 1;

struct Device {
  int32_t type;
  int32_t id;
};

struct Type {
  uint8_t code;
  uint8_t bits;
  uint16_t lanes;
};

struct Tensor {
  void* data;
  Device device;
  int32_t rank;
  Type type;
  const int64_t* dims;
  const int64_t* strides;  // in elements; null for row-major
  uint64_t byte_offset;
};

struct Legacy {
  static constexpr const char* kName = "dltensor";
  static constexpr const char* kUsedName = "used_dltensor";
  bool IsReadable() const { return true; }

  Tensor tensor;
  void* context;
  void (*deleter)(Legacy*);
};

struct Versioned {
  static constexpr const char* kName = "dltensor_versioned";
  static constexpr const char* kUsedName = "used_dltensor_versioned";
  static constexpr uint64_t kReadOnly = 1;
  static constexpr uint64_t kIsCopy = 2;
  bool IsReadable() const { return major_version == 1; }

  uint32_t major_version = 1;
  uint32_t minor_version = 1;
  void* context;
  void (*deleter)(Versioned*);
  uint64_t flags;
  Tensor tensor;
};

// By code. A family's members are told apart by their width, which ends their name.
inline constexpr const char* kTypeNames[] = {"int",           "uint",
                                             "float",         "",
                                             "bfloat",        "complex",
                                             "bool",          "float8_e3m4",
                                             "float8_e4m3",   "float8_e4m3b11fnuz",
                                             "float8_e4m3fn", "float8_e4m3fnuz",
                                             "float8_e5m2",   "float8_e5m2fnuz",
                                             "float8_e8m0fnu"};

// Null for a type that PJRT lacks, or that takes less than a byte.
inline const ElementType* ElementTypeOf(Type type) {
  if (type.code >= std::size(kTypeNames) || type.bits < 8 || type.lanes != 1) return nullptr;
  const std::string name = kTypeNames[type.code];
  const ElementType* found = ElementTypeNamed(name + std::to_string(type.bits));
  if (found == nullptr) found = ElementTypeNamed(name);
  return found != nullptr && found->bits == type.bits ? found : nullptr;
}

// Every type of a byte or more has one.
inline Type TypeOf(const ElementType& wanted) {
  Type type = {0, static_cast<uint8_t>(wanted.bits), 1};
  while (type.code < std::size(kTypeNames) && ElementTypeOf(type) != &wanted) ++type.code;
  return type;
}

}  // namespace xlaplug::dlpack
