#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <numeric>
#include <string>
#include <string_view>
#include <vector>

namespace xlaplug {

// One row of a static table, so that types compare by address.
struct ElementType {
  int code;          // PJRT_Buffer_Type
  const char* name;  // as NumPy or ml_dtypes calls it
  int bits;          // on a device; the host gives a narrower type a whole byte
  int since_minor;   // an older plugin aborts on the code
  int dlpack_code;   // -1 for a type of less than a byte, which is never shared

  size_t HostBytes() const { return (bits + 7) / 8; }
};

// These return null for a type that is not in the table.
const ElementType* ElementTypeNamed(std::string_view name);
const ElementType* ElementTypeWithCode(int code);
const ElementType* ElementTypeFromDlpack(int code, int bits);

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
  std::string ToString() const;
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
