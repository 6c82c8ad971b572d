#pragma once

#include <string>

#include "pjrt/library.h"
#include "pjrt/program.h"

namespace xlaplug {

// A description of hardware, which need not be present.
class Topology {
 public:
  Topology(Library& library, const std::string& name, const NamedValues& options);
  Topology(const Topology&) = delete;
  Topology& operator=(const Topology&) = delete;
  ~Topology();

  // Compiles `program` for this hardware and drops the result; throws what the compiler reports.
  void CheckCompiles(const Program& program) const;

 private:
  const Api& api_;
  PJRT_TopologyDescription* handle_;
};

}  // namespace xlaplug
