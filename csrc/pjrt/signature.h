// What a program takes. PJRT does not report it, and plugins compare only sizes in bytes.
#pragma once

#include <optional>
#include <vector>

#include "pjrt/buffer.h"

namespace xlaplug {

// A buffer, or when that is null an array to copy to the device first.
struct Argument {
  const Buffer* buffer;
  HostArray host;
};

// A shape without a type is not known before the program runs.
using Shapes = std::vector<Shape>;

struct Signature {
  // Empty when not even their number is known.
  std::optional<Shapes> parameters;
  Shapes results;
  bool donates = false;

  void CheckCount(size_t count) const;
  // Throws unless `argument` can be parameter `index` on `device`.
  void Check(size_t index, const Argument& argument, const Device& device) const;
};

std::string ArgumentName(size_t index);

}  // namespace xlaplug
