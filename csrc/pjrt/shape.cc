#include "pjrt/shape.h"

#include "pjrt_c_api.h"

namespace xlaplug {
namespace {

constexpr int kNone = -1;

// The SDK has its own element sizes, because its headers must compile without this file.
constexpr ElementType kElementTypes[] = {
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

template <typename Predicate>
const ElementType* FindType(Predicate matches) {
  const auto* found = std::find_if(std::begin(kElementTypes), std::end(kElementTypes), matches);
  return found == std::end(kElementTypes) ? nullptr : found;
}

}  // namespace

const ElementType* ElementTypeNamed(std::string_view name) {
  return FindType([&](auto& type) { return type.name == name; });
}

const ElementType* ElementTypeWithCode(int code) {
  return FindType([&](auto& type) { return type.code == code; });
}

const ElementType* ElementTypeFromDlpack(int code, int bits) {
  return FindType([&](auto& type) { return type.dlpack_code == code && type.bits == bits; });
}

std::string ShapeView::ToString() const {
  std::string text = std::string(type->name) + "[";
  for (size_t i = 0; i < rank; ++i) text += (i == 0 ? "" : ",") + std::to_string(dims[i]);
  return text + "]";
}

}  // namespace xlaplug
