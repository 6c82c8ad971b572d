#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "pjrt/compiled.h"
#include "pjrt/scratch.h"
#include "pjrt/signature.h"

namespace xlaplug {

// The result of Compiled::Serialize. Unless `compile_options` is empty, it replaces the saved ones.
struct Serialized {
  std::string_view bytes;
  std::string_view compile_options;
};

// Numbers the runs of a multi-process program, so that the runtime can match them across processes.
class LaunchIds {
 public:
  explicit LaunchIds(uint32_t first) : next_(first) {}
  // The id is never 0, which means "no id", and is far above those that XLA gives to other runs.
  int Next() { return kLowest + next_++ % kLowest; }

 private:
  static constexpr uint32_t kLowest = 1 << 30;
  std::atomic<uint32_t> next_;
};

// A program loaded on one device or several.
class Executable {
 public:
  // `devices` are those in the options. If the plugin reports other devices, they replace these.
  Executable(std::vector<Device> devices, const Program& program);
  Executable(std::vector<Device> devices, const Serialized& serialized);
  Executable(const Executable&) = delete;
  Executable& operator=(const Executable&) = delete;

  const std::vector<Device>& devices() const { return devices_; }
  const Compiled& compiled() const { return *compiled_; }

  // A serialized DeviceAssignmentProto, if the plugin gives one.
  std::optional<std::string> DeviceAssignment() const;

  // Call these before the first Execute.
  void SetSignature(Signature signature);
  void SetLaunchIds(std::shared_ptr<LaunchIds> ids) { launch_ids_ = std::move(ids); }

  struct LaunchResult {
    // The first device's results, then the second device's, and so on.
    Scratch::List<Buffer> results;
    // One event for each device, but only if there is no result that could carry an error.
    Scratch::List<std::shared_ptr<const Event>> events;
    // Whether the results must go through ResolveSizes.
    bool has_dynamic_sizes = false;
  };

  // Takes the arguments in the order of LaunchResult::results, and does not wait for any of them.
  LaunchResult Execute(const Scratch::List<Argument>& arguments, Scratch& scratch) const;

 private:
  // The arguments whose memory is shared with another library.
  struct Shared {
    std::vector<int64_t> parameters;
    std::vector<std::shared_ptr<void>> owners;
  };

  const Api& api() const { return devices_.front().client->api(); }
  // Returns null if the shape is unknown.
  const BufferSpec* ParameterSpec(size_t position) const {
    const BufferSpec* spec = signature_.parameters ? parameter_specs_[position].get() : nullptr;
    return spec && spec->shape.type ? spec : nullptr;
  }
  void Adopt(PJRT_LoadedExecutable* handle);
  void QueryDevices();
  void CheckNoneWasDonated(const Scratch::List<Argument>& arguments) const;
  LaunchResult Launch(const Scratch::List<const Buffer*>& buffers, Shared& shared,
                      Scratch& scratch) const;

  // The order of these members makes sure that the handles are freed before the client.
  std::vector<Device> devices_;
  std::shared_ptr<PJRT_LoadedExecutable> loaded_;
  std::optional<Compiled> compiled_;
  Signature signature_;
  std::shared_ptr<LaunchIds> launch_ids_;
  // These are ordered by device.
  std::vector<SharedSpec> parameter_specs_;
  std::vector<SharedSpec> result_specs_;
};

}  // namespace xlaplug
