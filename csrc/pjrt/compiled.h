#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "pjrt/api.h"
#include "pjrt/named_value.h"
#include "pjrt/program.h"
#include "pjrt/shape.h"
#include "pjrt/topology.h"

namespace xlaplug {

// A compiled program that can be inspected and saved, but not run. A method returns an empty result
// if the plugin does not implement it.
class Compiled {
 public:
  // Takes ownership of `handle`.
  Compiled(const Api& api, PJRT_Executable* handle)
      : api_(api), handle_(api.NotNull(handle, "executable")) {}
  // Compiles for hardware that need not be present.
  Compiled(const Topology& topology, const Program& program);
  Compiled(const Compiled&) = delete;
  Compiled& operator=(const Compiled&) = delete;
  ~Compiled();

  size_t OutputCount() const;
  std::optional<std::string> Name() const;
  // An output that is not an array of numbers has a null type.
  std::optional<std::vector<Shape>> OutputShapes() const;
  // Returns the format and the code.
  std::optional<std::pair<std::string, std::string>> OptimizedProgram() const;
  std::optional<NamedValues> CostAnalysis() const;
  std::optional<NamedValues> MemoryUse() const;
  std::string Serialize() const;

 private:
  auto WithHandle() const {
    return [this](auto& args) { args.executable = handle_; };
  }

  const Api& api_;
  PJRT_Executable* handle_;
};

}  // namespace xlaplug
