// Uses the key-value store as XLA's GPU client does. The real CPU plugin never calls it.
#include <future>
#include <thread>
#include <vector>

#include "fake.h"

namespace fake {
namespace {

namespace sdk = xlaplug::sdk;

constexpr int kTimeoutMs = 600000;
std::optional<sdk::Store> last_store;

std::string KeyOf(int64_t node) { return std::string("node//\0\xff", 8) + std::to_string(node); }

}  // namespace

void Exchange(sdk::Options& options, const sdk::Store& store) {
  std::unique_lock lock(TheState().recording);
  last_store = store;
  TheState().exchanged = store ? "" : "no store";
  lock.unlock();
  const int64_t nodes = store ? options.Get<int64_t>("num_nodes", 0) : 0;
  if (nodes == 0) return;
  const int64_t node = options.Get<int64_t>("node_id", 0);

  if (store.TryGet(KeyOf(node))) {
    throw sdk::Error(PJRT_Error_Code_INTERNAL, "another client's key is here");
  }
  store.Put(KeyOf(node), std::string(1, '\0') + std::to_string(options.Get<int64_t>("tag", node)));

  std::vector<std::future<std::string>> gets;
  for (int64_t i = 0; i < nodes; ++i) {
    gets.push_back(
        std::async(std::launch::async, [&, i] { return store.Get(KeyOf(i), kTimeoutMs); }));
  }
  std::string tags;
  for (auto& get : gets) tags += get.get().substr(1) + " ";
  lock.lock();
  TheState().exchanged = tags;
}

}  // namespace fake

FAKE_EXPORT const char* FakeExchanged() { return fake::TheState().exchanged.c_str(); }

// Returns the status of a get from the last client's store, long after that client was created.
FAKE_EXPORT int FakeLateGet(int node) {
  try {
    fake::last_store->Get(fake::KeyOf(node), fake::kTimeoutMs);
    return 0;
  } catch (const xlaplug::sdk::Error& error) {
    return error.code;
  }
}

// Starts a plugin thread that keeps calling the store, even while the process exits.
FAKE_EXPORT void FakeKeepGetting(int node) {
  std::thread([node] {
    for (;;) FakeLateGet(node);
  }).detach();
}
