// The part of cuDNN that every compile needs. A convolution needs more, and fails.
#include <cstddef>

#include "calls.h"

namespace {

constexpr int kVersion[] = {9, 30, 0};

}  // namespace

extern "C" {

MAKES_HANDLE(cudnnCreate)
SUCCEEDS(cudnnDestroy)
SUCCEEDS(cudnnSetStream)

size_t cudnnGetVersion() { return kVersion[0] * 10000 + kVersion[1] * 100 + kVersion[2]; }

int cudnnGetProperty(int part, int* value) {
  *value = kVersion[part];
  return simulated::Call(__func__);
}

}  // extern "C"
