// The two ways in which a backend's arrays are kept: as NumPy's, or as its own objects.
#pragma once

#include "bridge/object.h"
#include "xlaplug/sdk/backend.h"

namespace xlaplug::bridge {

class Arrays {
 public:
  virtual ~Arrays() = default;

  // These are called without the GIL.
  virtual sdk::Memory Allocate(int device, const sdk::Shape& shape) const = 0;
  virtual void CopyToDevice(int device, const sdk::Memory& to, const void* from,
                            size_t size) const = 0;
  virtual void CopyToHost(void* to, const sdk::Memory& from, size_t size) const = 0;

  // These are called with the GIL.
  virtual Object Argument(const sdk::Array& array, bool is_donated) const = 0;
  virtual sdk::Memory Result(const Object& value, const sdk::Shape& shape) const = 0;
  // An asynchronous result needs its Memory before it has a value.
  virtual sdk::Memory Reserve(const sdk::Shape& shape) const = 0;
  virtual void Fill(const sdk::Array& reserved, const Object& value) const = 0;
};

// A Memory points at the elements, so that a transfer needs no Python.
std::shared_ptr<const Arrays> NewHostArrays();

// A Memory holds an object that `client` made. The caller holds the GIL.
std::shared_ptr<const Arrays> NewDeviceArrays(const Object& client);

}  // namespace xlaplug::bridge
