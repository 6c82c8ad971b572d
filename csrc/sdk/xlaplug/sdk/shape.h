#pragma once

#include <cstdint>
#include <cstring>
#include <vector>

#include "xlaplug/sdk/element_types.h"
#include "xlaplug/sdk/error.h"

namespace xlaplug::sdk {

// On the device an array is dense and row-major, and an element takes at least a byte.
struct Shape {
  // A union is copied as bytes, which is safe for a type that is newer than the header.
  union {
    PJRT_Buffer_Type type;
  };
  std::vector<int64_t> dims;

  // Creates a shape from a caller's type, which may be newer than the header.
  static Shape Of(const PJRT_Buffer_Type& type, const int64_t* dims, size_t rank) {
    Shape shape = {{}, {dims, dims + rank}};
    std::memcpy(&shape.type, &type, sizeof(type));
    return shape;
  }

  bool IsSameAs(const Shape& other) const {
    return ReadEnum(type) == ReadEnum(other.type) && dims == other.dims;
  }

  // Returns a form such as float32[2,3].
  std::string ToString() const {
    const auto* known = element_types::FromCode(ReadEnum(type));
    std::string text = known ? known->name : "type" + std::to_string(ReadEnum(type));
    text += "[";
    for (size_t i = 0; i < dims.size(); ++i) text += (i ? "," : "") + std::to_string(dims[i]);
    return text + "]";
  }

  size_t ElementSize() const {
    const int code = ReadEnum(type);
    if (code == PJRT_Buffer_Type_INVALID || code == PJRT_Buffer_Type_TOKEN) {
      throw Unimplemented("This plugin does not support that element type.");
    }
    // A type that is newer than the table is taken as one byte, like every other recent addition.
    const auto* known = element_types::FromCode(code);
    return known ? known->HostBytes() : 1;
  }

  size_t ByteSize() const {
    size_t size = ElementSize();
    for (int64_t dim : dims) {
      if (dim < 0 || __builtin_mul_overflow(size, dim, &size)) {
        throw InvalidArgument("An array's dimensions are negative or too large.");
      }
    }
    return size;
  }

  std::vector<int64_t> RowMajorOrder() const {
    std::vector<int64_t> minor_to_major;
    for (size_t axis = dims.size(); axis-- > 0;) minor_to_major.push_back(axis);
    return minor_to_major;
  }

  // Returns the strides in bytes of a dense array whose axes are in this order.
  std::vector<int64_t> Strides(const std::vector<int64_t>& minor_to_major) const {
    std::vector<int64_t> strides(dims.size());
    int64_t stride = ElementSize();
    for (int64_t axis : minor_to_major) {
      strides.at(axis) = stride;
      stride *= dims[axis];
    }
    return strides;
  }

  std::vector<int64_t> Strides() const { return Strides(RowMajorOrder()); }
};

// Copies an array between two layouts in host memory.
inline void Rearrange(const Shape& shape, const char* from, const int64_t* from_strides, char* to,
                      const int64_t* to_strides, size_t axis = 0) {
  const size_t size = shape.ElementSize(), rank = shape.dims.size();
  if (axis == rank) return void(std::memcpy(to, from, size));
  for (int64_t i = 0; i < shape.dims[axis]; ++i) {
    const char* source = from + i * from_strides[axis];
    char* target = to + i * to_strides[axis];
    if (axis + 1 == rank) {
      std::memcpy(target, source, size);
    } else {
      Rearrange(shape, source, from_strides, target, to_strides, axis + 1);
    }
  }
}

}  // namespace xlaplug::sdk
