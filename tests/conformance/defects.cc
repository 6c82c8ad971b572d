// The real CPU plugin, REAL_LIBRARY, with the one defect that the variable DEFECT names.
#include "defects.h"

#include <dlfcn.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <sstream>
#include <string>

namespace {

// A profiler that collects nothing. The real plugin has none.
struct CollectArgs {
  size_t struct_size;
  void* profiler;
  void* data;
  size_t data_size;
};
void* Succeed(void*) { return nullptr; }
void* Collect(void* args) {
  static_cast<CollectArgs*>(args)->data = nullptr;
  static_cast<CollectArgs*>(args)->data_size = 0;
  return nullptr;
}
struct {
  size_t struct_size = sizeof(*this) - sizeof(later_functions);
  void* unused = nullptr;
  void* (*functions[8])(void*) = {Succeed, Succeed, Succeed, Succeed,
                                  Succeed, Succeed, Succeed, Collect};
  void* (*later_functions[3])(void*) = {Succeed, Succeed, Succeed};
} profiler;
struct {
  PJRT_Extension_Base base{sizeof(*this), PJRT_Extension_Type_Profiler, nullptr};
  void* table = &profiler;
  int64_t context = 0;
} profiler_extension;

void Plant() {
  if (defect == "null slot") table.PJRT_Memory_ToString = nullptr;
  if (defect == "short table") table.struct_size -= 8;
  if (defect == "profiler cannot stop") profiler.functions[6] = nullptr;
  if (defect == "short profiler") profiler.struct_size -= 8;
  if (defect == "later profiler") profiler.struct_size = sizeof(profiler);
  if (defect.find("profiler") != defect.npos) table.extension_start = &profiler_extension.base;
  BEFORE("size ignored", PJRT_Buffer_ElementType, a->struct_size = sizeof(*a))
  AFTER("overrun", PJRT_Plugin_Attributes, reinterpret_cast<char*>(a)[sizeof(*a)] = 0)
  AFTER("error is ok", PJRT_Error_GetCode, a->code = PJRT_Error_Code_OK)
  AFTER("attributes twice", PJRT_Plugin_Attributes, static PJRT_NamedValue two[2];
        two[0] = two[1] = a->attributes[0]; a->attributes = two; a->num_attributes = 2)
  AFTER("terminator", PJRT_Client_PlatformName, ++a->platform_name_size)
  BEFORE("unknown option", PJRT_Client_Create, if (a->num_options > 1) std::abort())
  BEFORE("no client", PJRT_Client_Create, std::abort())
  AFTER("equal ids", PJRT_DeviceDescription_Id, a->id /= 2)
  AFTER("one kind id", PJRT_Memory_Kind_Id, a->kind_id = 1)
  BEFORE("strides ignored", PJRT_Client_BufferFromHostBuffer, a->byte_strides = nullptr,
         a->num_byte_strides = 0)
  BEFORE("always shares", PJRT_Client_BufferFromHostBuffer,
         a->host_buffer_semantics = PJRT_HostBufferSemantics_kImmutableZeroCopy)
  PLANT("never deletes", PJRT_Buffer_Delete, return nullptr)
  BEFORE("null crashes", PJRT_Buffer_Destroy, if (!a->buffer) std::abort())
  BEFORE("hangs", PJRT_Buffer_UnpaddedDimensions, sleep(60))
  BEFORE("hangs with the GIL", PJRT_Buffer_UnpaddedDimensions,
         reinterpret_cast<int (*)()>(dlsym(RTLD_DEFAULT, "PyGILState_Ensure"))();
         sleep(600))
  BEFORE("slow puts", PJRT_Client_BufferFromHostBuffer, usleep(100000))
  PLANT("calls twice", PJRT_Event_OnReady, call(); return call())
  PLANT("errors lost", PJRT_Event_Error, return nullptr)
  AFTER("one fingerprint", PJRT_Executable_Fingerprint, a->executable_fingerprint = "x",
        a->executable_fingerprint_size = 1)
  AFTER("results swapped", PJRT_LoadedExecutable_Execute,
        if (a->num_args == 3) std::swap(a->output_lists[0][0], a->output_lists[0][1]))
  BEFORE("always donates", PJRT_LoadedExecutable_Execute,
         a->options->num_non_donatable_input_indices = 0)
  AFTER("cut short", PJRT_Executable_Serialize, a->serialized_bytes_size /= 2)
  BEFORE("copy stays", PJRT_Buffer_CopyToDevice,
         PJRT_Buffer_Device_Args home{PJRT_Buffer_Device_Args_STRUCT_SIZE, nullptr, a->buffer,
                                      nullptr};
         real->PJRT_Buffer_Device(&home); a->dst_device = home.device)
  BEFORE(
      "shared staging", PJRT_Client_BufferFromHostBuffer, static char staging[1 << 17];
      if (a->num_dims == 1 && a->dims[0] == 1 << 15) {
        a->data = std::memcpy(staging, a->data, sizeof(staging));
        usleep(2000);
      })
  AFTER("other platform", PJRT_TopologyDescription_PlatformName, a->platform_name_size = 2)
  AFTER("stamped topology", PJRT_TopologyDescription_Serialize, static char stamp;
        const_cast<char*>(a->serialized_bytes)[a->serialized_bytes_size - 1] = ++stamp)
  AFTER("scrambled topology", PJRT_TopologyDescription_Serialize, static int calls;
        char* bytes = const_cast<char*>(a->serialized_bytes);
        if (++calls % 2) std::reverse(bytes, bytes + a->serialized_bytes_size))
  if (std::getenv("OFF_THE_CPU")) {
    table.extension_start = defect == "no profiler" ? nullptr : &profiler_extension.base;
    table.PJRT_Buffer_IsOnCpu = [](auto* a) -> PJRT_Error* {
      return a->is_on_cpu = false, nullptr;
    };
  }
  if (std::getenv("ONE_MEMORY")) {
    REPLACE(PJRT_Client_AddressableMemories, auto* error = call(); a->num_addressable_memories = 1;
            return error)
  }
  if (defect.rfind("lacks ", 0) == 0) {
    PJRT_Error* (*const lacking)(void*) = [](void*) { return Unimplemented(); };
    std::istringstream slots(defect.substr(6));
    for (size_t slot; slots >> slot;) {
      std::memcpy(reinterpret_cast<char*>(&table) + 8 * (5 + slot), &lacking, sizeof(lacking));
    }
  }
}

}  // namespace

extern "C" __attribute__((visibility("default"))) const PJRT_Api* GetPjrtApi() {
  if (real != nullptr) return &table;
  real = reinterpret_cast<const PJRT_Api* (*)()>(
      dlsym(dlopen(REAL_LIBRARY, RTLD_NOW), "GetPjrtApi"))();
  table = *real;
  defect = std::getenv("DEFECT") ? std::getenv("DEFECT") : "";
  Plant();
  PlantInPrograms();
  PlantInTransfers();
  PlantInStore();
  return &table;
}
