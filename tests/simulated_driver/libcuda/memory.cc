// Device memory. Its addresses lie in a range that the host may not touch, and its bytes lie in a
// second range at the same offsets. No address is given out twice, so a stale one is caught.
#include <sys/mman.h>

#include <map>
#include <mutex>
#include <optional>

#include "driver.h"

using namespace simulated;

namespace {

constexpr size_t kAddressSpace = size_t{1} << 40;
constexpr size_t kGranularity = 2 << 20;
constexpr size_t kPage = 64 << 10;

struct Block {
  int device;
  size_t bytes;
};
using Blocks = std::map<CUdeviceptr, Block>;

char* Map(size_t bytes, int protection) {
  void* start =
      mmap(nullptr, bytes, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start == MAP_FAILED) Fault("There is no address space left.");
  madvise(start, bytes, MADV_DONTDUMP);
  return static_cast<char*>(start);
}

size_t RoundUp(size_t value, size_t step) { return (value + step - 1) / step * step; }

std::optional<Blocks::value_type> Containing(const Blocks& blocks, CUdeviceptr address) {
  auto block = blocks.upper_bound(address);
  if (block == blocks.begin()) return std::nullopt;
  --block;
  if (address >= block->first + block->second.bytes) return std::nullopt;
  return *block;
}

struct Memory {
  const CUdeviceptr start = reinterpret_cast<CUdeviceptr>(Map(kAddressSpace, PROT_NONE));
  char* const contents = Map(kAddressSpace, PROT_READ | PROT_WRITE);
  std::mutex mutex;
  CUdeviceptr next = start;
  Blocks mapped, pinned;
  std::map<int, size_t> used;

  bool IsOnDevice(CUdeviceptr address) const { return address - start < kAddressSpace; }

  bool Take(Block block) {
    if (block.bytes > GpuBytes() - used[block.device]) return false;
    used[block.device] += block.bytes;
    return true;
  }

  CUdeviceptr Reserve(size_t bytes, size_t alignment) {
    const CUdeviceptr address = RoundUp(next, alignment);
    next = address + bytes;
    if (!IsOnDevice(next)) Fault("The device addresses are used up.");
    return address;
  }

  Block Unmap(CUdeviceptr address) {
    const auto found = mapped.extract(address);
    if (!found) Fault("Device memory was freed that is not allocated.");
    madvise(contents + (address - start), found.mapped().bytes, MADV_DONTNEED);
    return found.mapped();
  }
};

// Holds the lock for as long as it lives.
class LockedMemory {
 public:
  Memory* operator->() { return &Instance(); }

 private:
  static Memory& Instance() {
    static auto* const memory = new Memory;
    return *memory;
  }
  std::lock_guard<std::mutex> lock_{Instance().mutex};
};

}  // namespace

namespace simulated {

CUdeviceptr Allocate(int device, size_t bytes) {
  LockedMemory memory;
  if (!memory->Take({device, bytes})) return 0;
  const CUdeviceptr address = memory->Reserve(bytes + 1, kPage);
  memory->mapped[address] = {device, bytes};
  return address;
}

void Free(CUdeviceptr address) {
  LockedMemory memory;
  const Block block = memory->Unmap(address);
  memory->used[block.device] -= block.bytes;
}

char* BytesAt(CUdeviceptr address, size_t bytes) {
  LockedMemory memory;
  if (!memory->IsOnDevice(address)) return reinterpret_cast<char*>(address);
  for (CUdeviceptr checked = address; checked < address + bytes;) {
    const auto block = Containing(memory->mapped, checked);
    if (!block) Fault("A copy touches device memory that is not allocated.");
    checked = block->first + block->second.bytes;
  }
  return memory->contents + (address - memory->start);
}

bool IsPageable(CUdeviceptr address) {
  LockedMemory memory;
  return !memory->IsOnDevice(address) && !Containing(memory->pinned, address);
}

}  // namespace simulated

CUresult cuMemGetInfo(size_t* free, size_t* total) {
  *total = GpuBytes();
  *free = *total - LockedMemory()->used[CurrentDevice()];
  return Call(__func__);
}

CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) {
  if (auto failure = Call(__func__, {{"gpu", CurrentGpu()}, {"bytes", bytes}})) return failure;
  *address = Allocate(CurrentDevice(), bytes);
  return *address ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuMemFree(CUdeviceptr address) {
  if (auto failure = Call(__func__)) return failure;
  WaitForDevice(CurrentDevice());
  if (address) Free(address);
  return CUDA_SUCCESS;
}

CUresult cuMemGetAllocationGranularity(size_t* bytes, const CUmemAllocationProp*,
                                       CUmemAllocationGranularity_flags) {
  *bytes = kGranularity;
  return Call(__func__);
}

CUresult cuMemCreate(CUmemGenericAllocationHandle* handle, size_t bytes,
                     const CUmemAllocationProp* properties, unsigned long long) {
  const Block block = {properties->location.id, bytes};
  const int gpu = VisibleGpus().at(block.device);
  if (auto failure = Call(__func__, {{"gpu", gpu}, {"bytes", bytes}})) return failure;
  if (!LockedMemory()->Take(block)) return CUDA_ERROR_OUT_OF_MEMORY;
  *handle = reinterpret_cast<CUmemGenericAllocationHandle>(new Block(block));
  return CUDA_SUCCESS;
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle) {
  const auto* block = reinterpret_cast<Block*>(handle);
  LockedMemory()->used[block->device] -= block->bytes;
  delete block;
  return Call(__func__);
}

CUresult cuMemAddressReserve(CUdeviceptr* address, size_t bytes, size_t, CUdeviceptr,
                             unsigned long long) {
  *address = LockedMemory()->Reserve(bytes, kGranularity);
  return Call(__func__, {{"bytes", bytes}});
}

CUresult cuMemMap(CUdeviceptr address, size_t bytes, size_t, CUmemGenericAllocationHandle handle,
                  unsigned long long) {
  if (auto failure = Call(__func__, {{"bytes", bytes}})) return failure;
  LockedMemory()->mapped[address] = {reinterpret_cast<Block*>(handle)->device, bytes};
  return CUDA_SUCCESS;
}

CUresult cuMemUnmap(CUdeviceptr address, size_t bytes) {
  LockedMemory memory;
  // XLA also unmaps a reservation that has nothing left in it.
  for (auto block = memory->mapped.lower_bound(address);
       block != memory->mapped.end() && block->first < address + bytes;) {
    memory->Unmap(block++->first);
  }
  return Call(__func__, {{"bytes", bytes}});
}

CUresult cuMemAddressFree(CUdeviceptr, size_t) { return Call(__func__); }

CUresult cuMemSetAccess(CUdeviceptr, size_t, const CUmemAccessDesc*, size_t) {
  return Call(__func__);
}

CUresult cuMemHostAlloc(void** address, size_t bytes, unsigned) {
  if (auto failure = Call(__func__, {{"bytes", bytes}})) return failure;
  *address = Map(bytes, PROT_READ | PROT_WRITE);
  LockedMemory()->pinned[reinterpret_cast<CUdeviceptr>(*address)] = {CurrentDevice(), bytes};
  return CUDA_SUCCESS;
}

CUresult cuMemFreeHost(void* address) {
  const auto found = LockedMemory()->pinned.extract(reinterpret_cast<CUdeviceptr>(address));
  if (!found) return CUDA_ERROR_INVALID_VALUE;
  munmap(address, found.mapped().bytes);
  return Call(__func__);
}

CUresult cuMemHostRegister(void* address, size_t bytes, unsigned) {
  LockedMemory()->pinned[reinterpret_cast<CUdeviceptr>(address)] = {CurrentDevice(), bytes};
  return Call(__func__, {{"bytes", bytes}});
}

CUresult cuMemHostUnregister(void* address) {
  LockedMemory()->pinned.erase(reinterpret_cast<CUdeviceptr>(address));
  return Call(__func__);
}

CUresult cuMemHostGetDevicePointer(CUdeviceptr* on_device, void* address, unsigned) {
  *on_device = reinterpret_cast<CUdeviceptr>(address);
  return Call(__func__);
}

CUresult cuPointerGetAttribute(void* value, CUpointer_attribute attribute, CUdeviceptr address) {
  if (auto failure = Call(__func__, {{"attribute", attribute}})) return failure;
  LockedMemory memory;
  const bool on_device = memory->IsOnDevice(address);
  const auto found = Containing(on_device ? memory->mapped : memory->pinned, address);
  if (!found) return CUDA_ERROR_INVALID_VALUE;
  const auto answer = [value](auto result) {
    *static_cast<decltype(result)*>(value) = result;
    return CUDA_SUCCESS;
  };
  switch (attribute) {
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
      return answer(on_device ? CU_MEMORYTYPE_DEVICE : CU_MEMORYTYPE_HOST);
    case CU_POINTER_ATTRIBUTE_CONTEXT:
      return answer(ContextOf(found->second.device));
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
      return answer(found->second.device);
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
      return answer(found->first);
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
      return answer(found->second.bytes);
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
      return answer(false);
    default:
      return CUDA_ERROR_NOT_SUPPORTED;
  }
}

// Unlike the call above, this one succeeds for memory that it does not know, and writes nothing.
CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute* attributes, void** values,
                                CUdeviceptr address) {
  for (unsigned i = 0; i < count; ++i) cuPointerGetAttribute(values[i], attributes[i], address);
  return Call(__func__);
}
