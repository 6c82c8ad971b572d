// Uses the key-value callbacks as XLA's GPU client does. The real CPU plugin never calls them.
#include <future>
#include <string_view>
#include <thread>
#include <vector>

#include "fake.h"

namespace fake {
namespace {

PJRT_CallbackError make_error = [](PJRT_Error_Code code, const char* message, size_t size) {
  return new PJRT_Error(code, std::string(message, size));
};

PJRT_Client_Create_Args last_client;

template <typename Args>
Args Request(const std::string& key, void* user_arg) {
  Args args{};
  args.struct_size = sizeof(args);
  args.key = key.data();
  args.key_size = key.size();
  args.callback_error = &make_error;
  args.user_arg = user_arg;
  return args;
}

template <typename Args, typename Callback>
PJRT_Error* Fetch(Args args, Callback callback, std::string& value) {
  if (PJRT_Error* error = callback(&args)) return error;
  value.assign(args.value, args.value_size);
  args.value_deleter_callback(args.value);
  return nullptr;
}

PJRT_Error* Get(const PJRT_Client_Create_Args& client, const std::string& key, std::string& value) {
  auto args = Request<PJRT_KeyValueGetCallback_Args>(key, client.kv_get_user_arg);
  args.timeout_in_ms = 600000;
  return Fetch(args, client.kv_get_callback, value);
}

std::string KeyOf(int64_t node) { return std::string("node//\0\xff", 8) + std::to_string(node); }

std::optional<int64_t> IntOption(const PJRT_Client_Create_Args& args, std::string_view name) {
  for (size_t i = 0; i < args.num_options; ++i) {
    const PJRT_NamedValue& option = args.create_options[i];
    if (std::string_view(option.name, option.name_size) == name) return option.int64_value;
  }
  return std::nullopt;
}

}  // namespace

PJRT_Error* Exchange(const PJRT_Client_Create_Args& client) {
  last_client = client;
  TheState().exchanged = client.kv_get_callback ? "" : "no store";
  const std::optional<int64_t> nodes = IntOption(client, "num_nodes");
  if (!nodes || !client.kv_get_callback) return nullptr;
  const int64_t node = IntOption(client, "node_id").value_or(0);

  const std::string key = KeyOf(node);
  std::string value;
  PJRT_Error* absent =
      Fetch(Request<PJRT_KeyValueTryGetCallback_Args>(key, client.kv_try_get_user_arg),
            client.kv_try_get_callback, value);
  if (!absent) return new PJRT_Error(PJRT_Error_Code_INTERNAL, "another client's key is here");
  if (absent->code != PJRT_Error_Code_NOT_FOUND) return absent;
  delete absent;

  value = std::string(1, '\0') + std::to_string(IntOption(client, "tag").value_or(node));
  auto put = Request<PJRT_KeyValuePutCallback_Args>(key, client.kv_put_user_arg);
  put.value = value.data();
  put.value_size = value.size();
  if (PJRT_Error* error = client.kv_put_callback(&put)) return error;

  std::vector<std::string> values(*nodes);
  std::vector<std::future<PJRT_Error*>> gets;
  for (int64_t i = 0; i < *nodes; ++i) {
    gets.push_back(
        std::async(std::launch::async, [&, i] { return Get(client, KeyOf(i), values[i]); }));
  }
  PJRT_Error* first = nullptr;
  for (auto& get : gets) {
    PJRT_Error* error = get.get();
    if (first)
      delete error;
    else
      first = error;
  }
  for (const std::string& got : values) {
    if (!first) TheState().exchanged += got.substr(1) + " ";
  }
  return first;
}

}  // namespace fake

FAKE_EXPORT const char* FakeExchanged() { return fake::TheState().exchanged.c_str(); }

// The status of a get through the last client's callback, long after that client was created.
FAKE_EXPORT int FakeLateGet(int node) {
  std::string value;
  PJRT_Error* error = fake::Get(fake::last_client, fake::KeyOf(node), value);
  const int code = error ? error->code : 0;
  delete error;
  return code;
}

// A thread of the plugin's own that never stops asking, even while the process exits.
FAKE_EXPORT void FakeKeepGetting(int node) {
  std::thread([node] {
    for (;;) FakeLateGet(node);
  }).detach();
}
