#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <numeric>
#include <string>
#include <vector>

#include "sdk/xlaplug/sdk/element_types.h"

namespace xlaplug {

using element_types::ElementType;

// A shape that does not own its dimensions.
struct ShapeView {
  const ElementType* type;
  const int64_t* dims;
  size_t rank;

  bool operator==(const ShapeView& other) const {
    // The predicate avoids a call of memcmp, which is slow for so few numbers.
    return type == other.type &&
           std::equal(dims, dims + rank, other.dims, other.dims + other.rank, std::equal_to<>());
  }

  // Returns text such as "float32[2,4]".
  std::string ToString() const {
    std::string text = std::string(type->name) + "[";
    for (size_t i = 0; i < rank; ++i) text += (i == 0 ? "" : ",") + std::to_string(dims[i]);
    return text + "]";
  }
};

struct Shape {
  const ElementType* type;
  std::vector<int64_t> dims;

  ShapeView view() const { return {type, dims.data(), dims.size()}; }

  int64_t ElementCount() const {
    return std::accumulate(dims.begin(), dims.end(), int64_t{1}, std::multiplies<>());
  }

  size_t HostBytes() const { return ElementCount() * type->HostBytes(); }
};

// An array that is dense, row-major and in native byte order. Each element takes at least a byte.
struct HostArray {
  const void* data;
  ShapeView shape;
};

}  // namespace xlaplug
