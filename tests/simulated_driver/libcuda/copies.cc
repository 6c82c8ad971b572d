// Copies and fills. Each one waits SIMULATED_CUDA_DELAY_MS on its stream before it touches memory,
// so that a caller who does not wait for it gets the wrong bytes.
#include <algorithm>
#include <chrono>
#include <cstring>
#include <string>
#include <thread>

#include "driver.h"

using namespace simulated;

namespace {

constexpr size_t kMaxStagedBytes = 1024;

CUdeviceptr Address(const void* on_host) { return reinterpret_cast<CUdeviceptr>(on_host); }

CUresult Delayed(const char* function, size_t bytes, CUstream stream, std::function<void()> work) {
  if (auto failure = Call(function, {{"gpu", GpuOf(stream)}, {"bytes", bytes}})) return failure;
  Enqueue(stream, [work, delay = Setting("DELAY_MS", 0)] {
    std::this_thread::sleep_for(std::chrono::milliseconds(delay));
    work();
  });
  return CUDA_SUCCESS;
}

CUresult Copy(const char* function, CUdeviceptr to, CUdeviceptr from, size_t bytes,
              CUstream stream) {
  // NVIDIA's driver has read pageable memory when it returns, and XLA frees small tables at once.
  if (bytes != 0 && bytes <= kMaxStagedBytes && IsPageable(from)) {
    const std::string staged(BytesAt(from, bytes), bytes);
    return Delayed(function, bytes, stream, [=] { staged.copy(BytesAt(to, bytes), bytes); });
  }
  return Delayed(function, bytes, stream, [=] {
    // An empty array has the null address, which memmove may not be given.
    if (bytes != 0) memmove(BytesAt(to, bytes), BytesAt(from, bytes), bytes);
  });
}

template <typename T>
CUresult Fill(const char* function, CUdeviceptr to, T value, size_t count, CUstream stream) {
  const size_t bytes = count * sizeof(T);
  return Delayed(function, bytes, stream,
                 [=] { std::fill_n(reinterpret_cast<T*>(BytesAt(to, bytes)), count, value); });
}

CUresult Finished(CUresult status) {
  WaitForStream(nullptr);
  return status;
}

}  // namespace

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t bytes, CUstream stream) {
  return Copy(__func__, to, Address(from), bytes, stream);
}

CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, size_t bytes, CUstream stream) {
  return Copy(__func__, Address(to), from, bytes, stream);
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
  return Copy(__func__, to, from, bytes, stream);
}

CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
  return Copy(__func__, to, from, bytes, stream);
}

CUresult cuMemcpyPeerAsync(CUdeviceptr to, CUcontext, CUdeviceptr from, CUcontext, size_t bytes,
                           CUstream stream) {
  return Copy(__func__, to, from, bytes, stream);
}

CUresult cuMemcpyHtoD(CUdeviceptr to, const void* from, size_t bytes) {
  return Finished(Copy(__func__, to, Address(from), bytes, nullptr));
}

CUresult cuMemcpyDtoH(void* to, CUdeviceptr from, size_t bytes) {
  return Finished(Copy(__func__, Address(to), from, bytes, nullptr));
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t count, CUstream stream) {
  return Fill(__func__, to, value, count, stream);
}

CUresult cuMemsetD32Async(CUdeviceptr to, unsigned value, size_t count, CUstream stream) {
  return Fill(__func__, to, value, count, stream);
}

CUresult cuMemsetD8(CUdeviceptr to, unsigned char value, size_t count) {
  return Finished(Fill(__func__, to, value, count, nullptr));
}

CUresult cuMemsetD32(CUdeviceptr to, unsigned value, size_t count) {
  return Finished(Fill(__func__, to, value, count, nullptr));
}

CUresult cuStreamWriteValue64(CUstream stream, CUdeviceptr to, cuuint64_t value, unsigned) {
  return Fill(__func__, to, value, 1, stream);
}
