// Defects in reads, device layouts and transfer managers.
#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <vector>

#include "defects.h"

namespace {

// Returns the strides of three dimensions of int32 that are stored in that order.
std::vector<int64_t> StridesOf(const int64_t* dims, std::vector<int64_t> minor_to_major) {
  std::vector<int64_t> strides(3);
  int64_t step = 4;
  for (int64_t axis : minor_to_major) {
    strides[axis] = step;
    step *= dims[axis];
  }
  return strides;
}

// Takes the device layout for the layout of the host's data.
PJRT_Error* PutMisread(PJRT_Client_BufferFromHostBuffer_Args* a, bool backwards) {
  std::vector<int64_t> strides;
  if (const PJRT_Buffer_MemoryLayout* layout = a->device_layout) {
    // The strided form has its list in the same place as the tiled form.
    std::vector<int64_t> list(layout->tiled.minor_to_major, layout->tiled.minor_to_major + 3);
    if (backwards) std::reverse(list.begin(), list.end());
    strides = layout->type == PJRT_Buffer_MemoryLayout_Type_Tiled ? StridesOf(a->dims, list) : list;
    a->byte_strides = strides.data();
    a->num_byte_strides = 3;
    a->device_layout = nullptr;
  }
  return real->PJRT_Client_BufferFromHostBuffer(a);
}

PJRT_Client_BufferFromHostBuffer_Args last_put;
std::vector<int64_t> last_strides;

// Copies the bytes as they are in the device layout, into a buffer that is row-major.
PJRT_Error* CopyBytes(PJRT_Buffer_CopyToDevice_Args* a) {
  static const int64_t dims[] = {2, 3, 4};
  PJRT_Client_BufferFromHostBuffer_Args put = last_put;
  put.struct_size = sizeof(put);
  put.dims = dims;
  put.device = a->dst_device;
  put.device_layout = nullptr;
  put.byte_strides = last_strides.data();
  put.num_byte_strides = last_strides.size();
  PJRT_Error* error = real->PJRT_Client_BufferFromHostBuffer(&put);
  a->dst_buffer = put.buffer;
  return error;
}

void PlantInLayouts() {
  PLANT("layout is the host's", PJRT_Client_BufferFromHostBuffer, return PutMisread(a, false))
  PLANT("layout read backwards", PJRT_Client_BufferFromHostBuffer, return PutMisread(a, true))
  if (defect == "layouts ignored" || defect == "wrong layout reported") {
    REPLACE(PJRT_Client_BufferFromHostBuffer, a->device_layout = nullptr; return call())
  }
  AFTER("wrong layout reported", PJRT_Buffer_GetMemoryLayout, static int64_t order[3] = {1, 2, 0};
        a->layout.tiled.minor_to_major = order)
  BEFORE(
      "copy ignores the layout", PJRT_Client_BufferFromHostBuffer, if (a->device_layout) {
        const int64_t* order = a->device_layout->tiled.minor_to_major;
        last_put = *a;
        last_strides = StridesOf(a->dims, {order, order + 3});
      })
  PLANT("copy ignores the layout", PJRT_Buffer_CopyToDevice, return CopyBytes(a))
}

#define MANAGER(name) PJRT_AsyncHostToDeviceTransferManager_##name

PJRT_Buffer* last_retrieved;
PJRT_AsyncHostToDeviceTransferManager_TransferData_Args delayed;

// Says that the transfer is done, and starts it only when the buffer is read.
PJRT_Error* DelayTransfer(MANAGER(TransferData_Args) * a) {
  delayed = *a;
  delayed.struct_size = sizeof(delayed);
  a->transfer_size = 4;
  a->is_last_transfer = false;
  return real->MANAGER(TransferData)(a);
}

// Gives the event of another buffer, which is ready.
PJRT_Error* ReadyAtOnce(PJRT_Buffer_ReadyEvent_Args* a) {
  ARGS(PJRT_Buffer_Device, home);
  home.buffer = a->buffer;
  real->PJRT_Buffer_Device(&home);
  static const float zero = 0;
  ARGS(PJRT_Client_BufferFromHostBuffer, put);
  put.client = last_put.client;
  put.data = &zero;
  put.type = PJRT_Buffer_Type_F32;
  put.device = home.device;
  real->PJRT_Client_BufferFromHostBuffer(&put);
  a->buffer = put.buffer;
  return real->PJRT_Buffer_ReadyEvent(a);
}

void PlantInManagers() {
  AFTER("size in elements", MANAGER(BufferSize), a->buffer_size /= 4)
  BEFORE("buffers in reverse", MANAGER(RetrieveBuffer), a->buffer_index = 2 - a->buffer_index)
  BEFORE("offset ignored", MANAGER(TransferData), a->offset = 0)
  BEFORE("ready at once", PJRT_Client_CreateBuffersForAsyncHostToDevice,
         last_put.client = a->client)
  PLANT("ready at once", PJRT_Buffer_ReadyEvent, return ReadyAtOnce(a))
  PLANT("done too early", MANAGER(TransferData), return DelayTransfer(a))
  BEFORE("done too early", PJRT_Buffer_ToHostBuffer, real->MANAGER(TransferData)(&delayed))
  BEFORE("error text lost", MANAGER(SetBufferError), a->error_message_size = 3)
  AFTER("manager owns buffers", MANAGER(RetrieveBuffer), last_retrieved = a->buffer_out)
  BEFORE("manager owns buffers", MANAGER(Destroy), ARGS(PJRT_Buffer_Delete, args);
         args.buffer = last_retrieved; if (args.buffer) real->PJRT_Buffer_Delete(&args);
         last_retrieved = nullptr)
  BEFORE("metadata crashes", MANAGER(AddMetadata), std::abort())
  BEFORE("null manager crashes", MANAGER(Destroy), if (!a->transfer_manager) std::abort())
}

// Reads into memory of its own, and passes on only the first half.
PJRT_Error* ReadHalf(PJRT_Buffer_ToHostBuffer_Args* a) {
  void* destination = a->dst;
  std::vector<char> whole(a->dst_size);
  a->dst = whole.data();
  if (PJRT_Error* error = real->PJRT_Buffer_ToHostBuffer(a)) return error;
  ARGS(PJRT_Event_Await, await);
  await.event = a->event;
  PJRT_Error* error = real->PJRT_Event_Await(&await);
  std::memcpy(destination, whole.data(), whole.size() / 2);
  return error;
}

}  // namespace

void PlantInTransfers() {
  PLANT("half read", PJRT_Buffer_ToHostBuffer, return ReadHalf(a))
  PlantInLayouts();
  PlantInManagers();
}
