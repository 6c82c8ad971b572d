// Out-of-memory errors, with what is needed to act on them.
#pragma once

#include "pjrt/device.h"

namespace xlaplug {

bool IsExhaustion(const Error& error);
Error ExplainExhaustion(const Error& error, const Device& device);

template <typename Work>
auto ExplainingExhaustion(const Device& device, Work work) {
  try {
    return work();
  } catch (const Error& error) {
    if (!IsExhaustion(error)) throw;
    throw ExplainExhaustion(error, device);
  }
}

}  // namespace xlaplug
