#include "python/store.h"

#include "python/calls.h"

namespace xlaplug::python {
namespace {

class PythonStore final : public KeyValueStore {
 public:
  explicit PythonStore(py::object bridge) : bridge_(bridge.release()) {}

  ~PythonStore() override {
    if (WithGil held; held) ParkIfPythonExits([&] { bridge_.dec_ref(); });
  }

  std::string Get(std::string_view key, int timeout_in_ms) override {
    return CallBridge([&] { return CallMethod(bridge_, "get", py::bytes(key), timeout_in_ms); });
  }

  std::string TryGet(std::string_view key) override {
    return CallBridge([&] { return CallMethod(bridge_, "try_get", py::bytes(key)); });
  }

  void Put(std::string_view key, std::string_view value) override {
    CallBridge([&] { return CallMethod(bridge_, "put", py::bytes(key), py::bytes(value)); });
  }

 private:
  template <typename Call>
  static std::string CallBridge(Call call) {
    WithGil held;
    if (!held) throw Error(PJRT_Error_Code_UNAVAILABLE, "This process is exiting.");
    try {
      auto [code, payload, failed_rank] =
          call().template cast<std::tuple<int, std::string, std::optional<int>>>();
      if (failed_rank) throw RankFailure(payload, *failed_rank);
      if (code != 0) throw Error(static_cast<PJRT_Error_Code>(code), payload);
      return std::move(payload);
    } catch (const py::error_already_set& failure) {
      // `failure` holds Python objects, so it must be destroyed while this thread has the GIL.
      throw Error(PJRT_Error_Code_CANCELLED, failure.what());
    }
  }

  py::handle bridge_;
};

}  // namespace

std::shared_ptr<KeyValueStore> ToStore(py::object bridge) {
  return bridge.is_none() ? nullptr : std::make_shared<PythonStore>(std::move(bridge));
}

}  // namespace xlaplug::python
