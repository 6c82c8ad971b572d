#include "pjrt/dynamic_sizes.h"

#include <new>

#include "pjrt/upload.h"

namespace xlaplug {
namespace {

// _programs/dynamic_sizes/checks.py has the same numbers.
enum Fault : int32_t { kNone, kBound, kReshape, kMismatch };
constexpr size_t kReportLength = 3;

void CheckSize(int64_t size, int64_t bound) {
  if (size >= 0 && size <= bound) return;
  throw InvalidArgument("The program gave a dynamic dimension the size " + std::to_string(size) +
                            ", and its bound is " + std::to_string(bound) + ".",
                        "Pass arguments that keep the size between 0 and " + std::to_string(bound) +
                            ", or lower the program with a larger bound.");
}

void CheckReport(const Buffer* report) {
  int32_t values[kReportLength];
  for (size_t i = 0; i < kReportLength; ++i) report[i].CopyToHost(&values[i], sizeof(int32_t));
  const auto [fault, first, second] = values;
  if (fault == kBound) CheckSize(first, second);
  if (fault == kReshape) {
    throw InvalidArgument("The program reshaped a dynamic array of " + std::to_string(first) +
                              " element(s) into one of " + std::to_string(second) + ".",
                          "Pass sizes that fit. In StableHLO, split a dynamic dimension with "
                          "dynamic_reshape, because XLA's reshape loses its size.");
  }
  if (fault == kMismatch) {
    throw InvalidArgument("The program combined arrays whose dynamic sizes are " +
                              std::to_string(first) + " and " + std::to_string(second) + ".",
                          "Pass arguments that give them the same size.");
  }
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
    // An optimized program that is compiled again has the report of each compile.
    while (count > kReportLength && IsSizeMarker(row[count - 1])) count -= kReportLength + 1;
    for (size_t i = count; i < width; i += kReportLength + 1) CheckReport(row + i);
    for (size_t i = 0; i < count; ++i) {
      resolved.push_back(row[i].is_dynamic() ? StaticCopy(row[i]) : std::move(row[i]));
    }
  }
  return resolved;
}

}  // namespace xlaplug
