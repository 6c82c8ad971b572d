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

  ShapeView shape() const { return buffer ? buffer->shape().view() : host.shape; }
};

// A shape without a type is not known before the program runs.
using Shapes = std::vector<Shape>;

struct Signature {
  // This is empty if even the number of parameters is unknown.
  std::optional<Shapes> parameters;
  Shapes results;
  bool donates = false;

  void CheckCount(size_t count) const {
    if (parameters && count != parameters->size()) RefuseCount(count);
  }

 private:
  [[noreturn, gnu::cold]] void RefuseCount(size_t count) const;
};

// The message is built apart, so that CheckArgument is small enough to inline.
[[noreturn, gnu::cold]] void RefuseArgument(size_t index, const Argument& argument,
                                            const Device& device, const BufferSpec* wanted);

// Throws unless `argument` can be parameter `index` on `device`. `wanted` is null if it is unknown.
inline void CheckArgument(size_t index, const Argument& argument, const Device& device,
                          const BufferSpec* wanted) {
  const Buffer* buffer = argument.buffer;
  if ((buffer && (buffer->IsKnownDeleted() || !(buffer->device() == device))) ||
      (wanted && !(argument.shape() == wanted->shape.view()))) {
    RefuseArgument(index, argument, device, wanted);
  }
}

std::string ArgumentName(size_t index);

}  // namespace xlaplug
