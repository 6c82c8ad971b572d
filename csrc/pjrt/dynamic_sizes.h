// Programs with dynamic dimensions, whose sizes are known only after the run.
#pragma once

#include "pjrt/buffer.h"
#include "pjrt/scratch.h"

namespace xlaplug {

// _programs/dynamic_sizes/ appends a report of three int32 scalars to a program's results, and then
// a marker, which is an empty array of type int32[0, kSizeMarker].
inline constexpr int64_t kSizeMarker = 23130;

inline bool IsSizeMarker(const Buffer& result) {
  const std::vector<int64_t>& dims = result.shape().dims;
  return dims.size() == 2 && dims[0] == 0 && dims[1] == kSizeMarker &&
         result.shape().type->code == PJRT_Buffer_Type_S32;
}

// Takes the results of all devices, which must be ready, and throws if a size is wrong.
// Returns the program's own results, with a static copy in place of each dynamic one: a plugin pads
// a dynamic buffer to its bound, and can neither copy it nor pass it to a program.
Scratch::List<Buffer> ResolveSizes(Scratch::List<Buffer>& results, size_t devices,
                                   Scratch& scratch);

}  // namespace xlaplug
