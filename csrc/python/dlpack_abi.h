// The binary layout of DLPack 1.
#pragma once

#include <cstdint>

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

}  // namespace xlaplug::dlpack
