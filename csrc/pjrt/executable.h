#pragma once

#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "pjrt/buffer.h"
#include "pjrt/program.h"

namespace xlaplug {

// A buffer, or when that is null an array to copy to the device first.
struct Argument {
  const Buffer* buffer;
  HostArray host;
};

// A program compiled for one device.
class Executable {
 public:
  // A null entry is a shape that is not known before the program runs.
  using Shapes = std::vector<std::shared_ptr<const Shape>>;

  Executable(Device device, const Program& program);
  Executable(const Executable&) = delete;
  Executable& operator=(const Executable&) = delete;

  const Device& device() const { return device_; }

  // The format and the code, where the plugin gives them.
  std::optional<std::pair<std::string, std::string>> OptimizedProgram() const;

  // PJRT does not report parameter types and plugins compare only byte sizes, so the caller reads
  // them from the program. Call it before the first Execute.
  void SetSignature(Shapes parameters, Shapes results);

  // Returns before the device has finished, unless there is no result to wait on later.
  std::vector<Buffer> Execute(const std::vector<Argument>& arguments) const;

 private:
  const Api& api() const { return device_.client->api(); }
  void CheckArguments(const std::vector<Argument>& arguments) const;
  std::vector<Buffer> Launch(const std::vector<PJRT_Buffer*>& inputs) const;

  // In this order, so that the handles are freed before the client can be.
  Device device_;
  std::shared_ptr<PJRT_LoadedExecutable> loaded_;
  std::shared_ptr<PJRT_Executable> compiled_;
  std::optional<Shapes> parameters_;
  Shapes results_;
};

}  // namespace xlaplug
