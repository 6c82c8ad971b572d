// The table of element types. The SDK and xlaplug's own C++ code share it. It is not a public API.
#pragma once

#include <algorithm>
#include <cstddef>
#include <iterator>
#include <string_view>

#include "pjrt_c_api.h"

namespace xlaplug::element_types {

// One row of the table. Types compare by address.
struct ElementType {
  int code;          // PJRT_Buffer_Type
  const char* name;  // as NumPy or ml_dtypes calls it
  int bits;          // on a device; the host gives a narrower type a whole byte
  int since_minor;   // an older plugin aborts on the code
  int dlpack_code;   // kNone for a type of less than a byte, which is never shared

  size_t HostBytes() const { return (bits + 7) / 8; }
};

inline constexpr int kNone = -1;

inline constexpr ElementType kTable[] = {
    {PJRT_Buffer_Type_PRED, "bool", 8, 0, 6},
    {PJRT_Buffer_Type_S8, "int8", 8, 0, 0},
    {PJRT_Buffer_Type_S16, "int16", 16, 0, 0},
    {PJRT_Buffer_Type_S32, "int32", 32, 0, 0},
    {PJRT_Buffer_Type_S64, "int64", 64, 0, 0},
    {PJRT_Buffer_Type_U8, "uint8", 8, 0, 1},
    {PJRT_Buffer_Type_U16, "uint16", 16, 0, 1},
    {PJRT_Buffer_Type_U32, "uint32", 32, 0, 1},
    {PJRT_Buffer_Type_U64, "uint64", 64, 0, 1},
    {PJRT_Buffer_Type_F16, "float16", 16, 0, 2},
    {PJRT_Buffer_Type_F32, "float32", 32, 0, 2},
    {PJRT_Buffer_Type_F64, "float64", 64, 0, 2},
    {PJRT_Buffer_Type_BF16, "bfloat16", 16, 0, 4},
    {PJRT_Buffer_Type_C64, "complex64", 64, 0, 5},
    {PJRT_Buffer_Type_C128, "complex128", 128, 0, 5},
    {PJRT_Buffer_Type_F8E5M2, "float8_e5m2", 8, 0, 12},
    {PJRT_Buffer_Type_F8E4M3FN, "float8_e4m3fn", 8, 0, 10},
    {PJRT_Buffer_Type_F8E4M3B11FNUZ, "float8_e4m3b11fnuz", 8, 0, 9},
    {PJRT_Buffer_Type_F8E5M2FNUZ, "float8_e5m2fnuz", 8, 0, 13},
    {PJRT_Buffer_Type_F8E4M3FNUZ, "float8_e4m3fnuz", 8, 0, 11},
    {PJRT_Buffer_Type_S4, "int4", 4, 0, kNone},
    {PJRT_Buffer_Type_U4, "uint4", 4, 0, kNone},
    {PJRT_Buffer_Type_S2, "int2", 2, 54, kNone},
    {PJRT_Buffer_Type_U2, "uint2", 2, 54, kNone},
    {PJRT_Buffer_Type_F8E4M3, "float8_e4m3", 8, 55, 8},
    {PJRT_Buffer_Type_F8E3M4, "float8_e3m4", 8, 55, 7},
    {PJRT_Buffer_Type_F8E8M0FNU, "float8_e8m0fnu", 8, 63, 14},
    {PJRT_Buffer_Type_F4E2M1FN, "float4_e2m1fn", 4, 63, kNone},
    // These are newer than the oldest header that xlaplug builds with.
    {30, "int1", 1, 94, kNone},
    {31, "uint1", 1, 94, kNone},
    // API 0.114 is the earliest version that is known to have these two.
    {32, "float6_e2m3fn", 6, 114, kNone},
    {33, "float6_e3m2fn", 6, 114, kNone},
};

// This and the functions below return null for a type that is not in the table.
template <typename Predicate>
const ElementType* Find(Predicate matches) {
  const auto* found = std::find_if(std::begin(kTable), std::end(kTable), matches);
  return found == std::end(kTable) ? nullptr : found;
}

inline const ElementType* FromName(std::string_view name) {
  return Find([&](auto& type) { return type.name == name; });
}

inline const ElementType* FromCode(int code) {
  return Find([&](auto& type) { return type.code == code; });
}

inline const ElementType* FromDlpack(int code, int bits) {
  return Find([&](auto& type) { return type.dlpack_code == code && type.bits == bits; });
}

}  // namespace xlaplug::element_types
