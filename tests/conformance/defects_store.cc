// The real plugin never calls the key-value store. With a defect that starts with "store: ", two
// clients are the nodes of a job. Each takes half of the devices, and tells the other which half.
#include <map>
#include <mutex>
#include <string>

#include "defects.h"

namespace {

std::mutex mutex;
std::map<PJRT_Client*, int> node_of;

// The suite only shows an error, so any error of the real plugin's will do.
PJRT_Error* Failure(PJRT_Error_Code = {}, const char* = nullptr, size_t = 0) {
  PJRT_Plugin_Attributes_Args too_short{};
  return real->PJRT_Plugin_Attributes(&too_short);
}
PJRT_CallbackError callback_error = Failure;

PJRT_Error* Exchange(const PJRT_Client_Create_Args* a, int node) {
  const std::string own = std::to_string(node), other = std::to_string(1 - node);
  ARGS(PJRT_KeyValuePutCallback, put);
  if (defect == "store: size unset") put.struct_size = 0;
  put.key = put.value = own.data();
  put.key_size = put.value_size = own.size();
  put.callback_error = &callback_error;
  put.user_arg = defect == "store: one user_arg" ? a->kv_get_user_arg : a->kv_put_user_arg;
  if (PJRT_Error* error = a->kv_put_callback(&put)) return error;

  ARGS(PJRT_KeyValueGetCallback, get);
  get.key = other.data();
  get.key_size = other.size();
  get.timeout_in_ms = 60000;
  get.callback_error = &callback_error;
  get.user_arg = a->kv_get_user_arg;
  if (PJRT_Error* error = a->kv_get_callback(&get)) return error;
  if (defect == "store: read after free") get.value_deleter_callback(get.value);
  const std::string value =
      defect == "store: terminator expected" ? get.value : std::string(get.value, get.value_size);
  if (defect != "store: value leaked") get.value_deleter_callback(get.value);
  if (defect == "store: freed twice") get.value_deleter_callback(get.value);
  return value == other ? nullptr : Failure();
}

PJRT_Error* Create(PJRT_Client_Create_Args* a) {
  int node = -1;
  for (size_t i = 0; i < a->num_options; ++i) {
    const PJRT_NamedValue& option = a->create_options[i];
    if (std::string(option.name, option.name_size) == "node_id") node = option.int64_value;
  }
  if (node >= 0) {
    PJRT_Error* error = Exchange(a, node);
    if (error && defect != "store: error ignored") return error;
  }
  if (PJRT_Error* error = real->PJRT_Client_Create(a)) return error;
  std::lock_guard lock(mutex);
  node_of[a->client] = node;
  return nullptr;
}

}  // namespace

void PlantInStore() {
  if (defect.rfind("store: ", 0) != 0) return;
  table.PJRT_Client_Create = Create;
  REPLACE(PJRT_Client_ProcessIndex, a->process_index = node_of[a->client] == 1; return nullptr)
  if (defect == "store: devices shared") return;
  table.PJRT_Client_AddressableDevices = [](PJRT_Client_AddressableDevices_Args* a) {
    PJRT_Error* error = real->PJRT_Client_AddressableDevices(a);
    if (const int node = node_of[a->client]; node >= 0) {
      a->num_addressable_devices /= 2;
      a->addressable_devices += node * a->num_addressable_devices;
    }
    return error;
  };
}
