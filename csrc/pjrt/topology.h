#pragma once

#include <string>
#include <vector>

#include "pjrt/library.h"

namespace xlaplug {

// A description of hardware, which need not be present.
class Topology {
 public:
  Topology(Library& library, const std::string& name, const NamedValues& options);
  Topology(const Topology&) = delete;
  Topology& operator=(const Topology&) = delete;
  ~Topology();

  const Api& api() const { return api_; }
  PJRT_TopologyDescription* handle() const { return handle_; }

  // Returns one kind for each device.
  std::vector<std::string> DeviceKinds() const;

 private:
  const Api& api_;
  PJRT_TopologyDescription* handle_;
};

}  // namespace xlaplug
