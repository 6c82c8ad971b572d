#include "pjrt/xnnpack.h"

#include "xlaplug/sdk/protobuf.h"

namespace xlaplug {
namespace {

// Field numbers in XLA's compile_options.proto and thunk.proto, named after message and field.
constexpr int kOptionsOverrides = 7, kMapKey = 1, kMapValue = 2, kOverrideBool = 2;
constexpr int kThunkKind = 1, kThunkInfo = 2, kThunkXnnFusion = 6, kFusionDot = 2, kDotCaptures = 5;

// Returns the bytes of the next field and skips it, if it has that number.
std::string_view TakeBytesField(std::string_view& rest, uint64_t number) {
  std::string_view after = rest;
  if (sdk::TakeVarint(after) != (number << 3 | 2)) return {};
  const uint64_t size = sdk::TakeVarint(after);
  if (size > after.size()) return {};
  rest = after.substr(size);
  return after.substr(0, size);
}

// Takes the bytes after a thunk's kind, and returns the one that says to keep the operand, or null.
const char* FindCaptureSwitch(std::string_view rest) {
  try {
    TakeBytesField(rest, kThunkInfo);
    const auto dot = sdk::detail::BytesIn(TakeBytesField(rest, kThunkXnnFusion), kFusionDot);
    const auto fields = sdk::FieldsOf(dot);
    const bool captures =
        !fields.empty() && fields.back().number == kDotCaptures && fields.back().integer == 1;
    return captures ? &dot.back() : nullptr;
  } catch (const sdk::Error&) {
    return nullptr;  // The bytes were no thunk, but part of a name or a constant.
  }
}

}  // namespace

std::string WithoutXnnpack(std::string_view options) {
  using sdk::detail::BytesField;
  const std::string off = sdk::detail::IntegerField(kOverrideBool, false);
  // The last entry for a flag counts.
  return std::string(options) + BytesField(kOptionsOverrides, BytesField(kMapKey, kXnnpackFlag) +
                                                                  BytesField(kMapValue, off));
}

std::optional<std::string> WithoutKeptOperands(std::string_view executable) {
  // Thunks nest in loops and branches, so they are found by their first field.
  const std::string kind = sdk::detail::BytesField(kThunkKind, "xnn-fusion");
  std::optional<std::string> mended;
  for (size_t at = 0; (at = executable.find(kind, at)) != executable.npos;) {
    at += kind.size();
    if (const char* found = FindCaptureSwitch(executable.substr(at))) {
      if (!mended) mended.emplace(executable);
      (*mended)[found - executable.data()] = 0;
    }
  }
  return mended;
}

}  // namespace xlaplug
