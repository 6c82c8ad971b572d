// What the parts of libcuda share. Their state is never destroyed, because the plugin's threads
// still call the driver while the process exits.
#pragma once

#include <cuda.h>

#include <functional>

#include "../calls.h"
#include "../gpus.h"

namespace simulated {

// The device of this thread's context.
int CurrentDevice();
CUcontext ContextOf(int device);
int DeviceOf(CUcontext context);
inline int CurrentGpu() { return VisibleGpus().at(CurrentDevice()); }

int DeviceOf(CUstream stream);
int GpuOf(CUstream stream);
// Runs `work` on the stream's own thread, after all that the stream was given before.
void Enqueue(CUstream stream, std::function<void()> work);
void WaitForStream(CUstream stream);
void WaitForDevice(int device);

// Returns 0 if the device does not have that much memory left.
CUdeviceptr Allocate(int device, size_t bytes);
void Free(CUdeviceptr address);
// Returns the host's address of these bytes. Unallocated device memory causes a fault.
char* BytesAt(CUdeviceptr address, size_t bytes);
// Whether this is host memory that is not pinned.
bool IsPageable(CUdeviceptr address);

CUgraphNode AddNode(CUgraph graph, CUgraphNodeType type);

}  // namespace simulated
