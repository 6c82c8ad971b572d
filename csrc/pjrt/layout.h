#pragma once

#include <cstdint>
#include <numeric>
#include <vector>

#include "pjrt/api.h"

namespace xlaplug {

// Without an explicit layout, a plugin uses the device's own, which may not be row-major.
class RowMajorLayout {
 public:
  explicit RowMajorLayout(size_t rank) : minor_to_major_(rank) {
    std::iota(minor_to_major_.rbegin(), minor_to_major_.rend(), 0);
    layout_.fields.type = PJRT_Buffer_MemoryLayout_Type_Tiled;
    layout_.fields.tiled.struct_size = PJRT_Buffer_MemoryLayout_Tiled_STRUCT_SIZE;
    layout_.fields.tiled.minor_to_major = minor_to_major_.data();
    layout_.fields.tiled.minor_to_major_size = rank;
  }
  RowMajorLayout(const RowMajorLayout&) = delete;
  RowMajorLayout& operator=(const RowMajorLayout&) = delete;

  PJRT_Buffer_MemoryLayout* get() { return &layout_.fields; }

 private:
  std::vector<int64_t> minor_to_major_;
  Padded<PJRT_Buffer_MemoryLayout> layout_;
};

}  // namespace xlaplug
