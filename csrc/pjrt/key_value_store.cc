#include "pjrt/key_value_store.h"

#include <cstring>

namespace xlaplug {
namespace {

template <typename Args, typename Body>
PJRT_Error* Serve(Args* args, Body body) {
  auto fail = [&](PJRT_Error_Code code, const char* message) {
    return (*args->callback_error)(code, message, std::strlen(message));
  };
  const auto store = static_cast<std::weak_ptr<KeyValueStore>*>(args->user_arg)->lock();
  try {
    if (store == nullptr)
      throw Error(PJRT_Error_Code_FAILED_PRECONDITION, "The store's client was destroyed.");
    body(*store, std::string_view(args->key, args->key_size));
    return nullptr;
  } catch (const RankFailure& failure) {
    store->RecordFailure(failure);
    return fail(failure.code, failure.what());
  } catch (const Error& error) {
    return fail(error.code, error.what());
  } catch (const std::exception& failure) {
    return fail(PJRT_Error_Code_INTERNAL, failure.what());
  }
}

template <typename Args>
void ReturnValue(const std::string& value, Args* args) {
  args->value = new char[value.size() + 1];
  std::memcpy(args->value, value.c_str(), value.size() + 1);
  args->value_size = value.size();
  args->value_deleter_callback = [](char* copy) { delete[] copy; };
}

PJRT_Error* Get(PJRT_KeyValueGetCallback_Args* args) {
  return Serve(args, [&](KeyValueStore& store, std::string_view key) {
    ReturnValue(store.Get(key, args->timeout_in_ms), args);
  });
}

PJRT_Error* TryGet(PJRT_KeyValueTryGetCallback_Args* args) {
  return Serve(args, [&](KeyValueStore& store, std::string_view key) {
    ReturnValue(store.TryGet(key), args);
  });
}

PJRT_Error* Put(PJRT_KeyValuePutCallback_Args* args) {
  return Serve(args, [&](KeyValueStore& store, std::string_view key) {
    store.Put(key, std::string_view(args->value, args->value_size));
  });
}

}  // namespace

void KeyValueStore::RecordFailure(const RankFailure& failure) {
  std::lock_guard lock(mutex_);
  if (!first_failure_) first_failure_ = failure;
}

void KeyValueStore::ThrowIfRankFailed(const Error& error) const {
  std::lock_guard lock(mutex_);
  if (!first_failure_) return;
  // In asynchronous work XLA may change the status and pass on only the text that the callback gave
  // it. That text is then the only link, so it is compared as opaque bytes.
  const bool is_echoed = error.upstream.find(first_failure_->what()) != std::string::npos;
  if (error.code == first_failure_->code || is_echoed) throw *first_failure_;
}

void SetStoreCallbacks(PJRT_Client_Create_Args& args, const std::shared_ptr<KeyValueStore>& store) {
  // This is never freed, so that a plugin thread that outlives its client does not crash.
  auto* user_arg = new std::weak_ptr<KeyValueStore>(store);
  args.kv_get_callback = Get;
  args.kv_try_get_callback = TryGet;
  args.kv_put_callback = Put;
  args.kv_get_user_arg = args.kv_try_get_user_arg = args.kv_put_user_arg = user_arg;
}

}  // namespace xlaplug
