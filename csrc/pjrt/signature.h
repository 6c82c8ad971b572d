// A program's parameters and results. PJRT does not report them, and plugins check only byte sizes.
#pragma once

#include <optional>
#include <vector>

#include "pjrt/buffer.h"

namespace xlaplug {

// A buffer, or if that is null, a host array that must be copied to the device first.
struct Argument {
  const Buffer* buffer;
  HostArray host;
};

// A shape without a type is not known before the program runs.
using Shapes = std::vector<Shape>;

struct Signature {
  // This is empty if even the number of parameters is unknown.
  std::optional<Shapes> parameters;
  Shapes results;
  bool donates = false;

  void CheckCount(size_t count) const;
  // Throws unless `argument` can be parameter `index` on `device`.
  void Check(size_t index, const Argument& argument, const Device& device) const;
};

std::string ArgumentName(size_t index);

}  // namespace xlaplug
