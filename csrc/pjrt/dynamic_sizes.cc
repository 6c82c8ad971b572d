#include "pjrt/dynamic_sizes.h"

#include <new>

#include "pjrt/upload.h"

namespace xlaplug {
namespace {

void CheckSize(int64_t size, int64_t bound) {
  if (size >= 0 && size <= bound) return;
  throw InvalidArgument("The program gave a dynamic dimension the size " + std::to_string(size) +
                            ", and its bound is " + std::to_string(bound) + ".",
                        "Pass arguments that keep the size between 0 and " + std::to_string(bound) +
                            ", or lower the program with a larger bound.");
}

Buffer StaticCopy(const Buffer& padded) {
  const Shape shape = {padded.shape().type, padded.UnpaddedDimensions()};
  for (size_t i = 0; i < shape.dims.size(); ++i)
    CheckSize(shape.dims[i], padded.shape().dims.at(i));
  const std::unique_ptr<char[]> data(new (std::nothrow) char[shape.HostBytes()]);
  if (data == nullptr) {
    throw Error(PJRT_Error_Code_RESOURCE_EXHAUSTED,
                "The host has no memory for the dynamic result " + shape.view().ToString() + ".",
                "Return the padded array and its size as two results instead.");
  }
  padded.CopyToHost(data.get(), shape.HostBytes());
  const bool has_memories = padded.api().Has(XLAPLUG_SLOT(PJRT_Buffer_Memory));
  return CopyFromHost({padded.device(), has_memories ? padded.MemorySpace().handle : nullptr},
                      {data.get(), shape.view()});
}

}  // namespace

Scratch::List<Buffer> ResolveSizes(Scratch::List<Buffer>& results, size_t devices,
                                   Scratch& scratch) {
  auto resolved = scratch.Reserve<Buffer>(results.size());
  const size_t width = results.size() / devices;
  for (size_t device = 0; device < devices; ++device) {
    Buffer* row = &results[device * width];
    size_t count = width;
    if (count >= 3 && IsSizeMarker(row[count - 1])) {
      count -= 3;
      int32_t size, bound;
      row[count].CopyToHost(&size, sizeof(size));
      row[count + 1].CopyToHost(&bound, sizeof(bound));
      CheckSize(size, bound);
    }
    for (size_t i = 0; i < count; ++i) {
      resolved.push_back(row[i].is_dynamic() ? StaticCopy(row[i]) : std::move(row[i]));
    }
  }
  return resolved;
}

}  // namespace xlaplug
