// NumPy arrays and dtypes, between Python and C++. NumPy is imported on first use.
#pragma once

#include <pybind11/numpy.h>

#include "pjrt/shape.h"

namespace xlaplug::python {

// False for subclasses, whose bytes need not be their value.
bool IsPlainArray(pybind11::handle object);

// Describes `array`, after replacing it with a copy if it is not laid out as HostArray requires.
HostArray ToHostArray(pybind11::array& array);

// Uninitialized, in HostArray's layout.
pybind11::array NewArray(const ShapeView& shape);

pybind11::dtype ToDtype(const ElementType& type);

}  // namespace xlaplug::python
