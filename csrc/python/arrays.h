// Converts arrays and dtypes between Python and C++. NumPy is imported on first use.
#pragma once

#include <pybind11/numpy.h>

#include "pjrt/shape.h"

namespace xlaplug::python {

// Returns false for subclasses of ndarray, whose bytes may not be their whole value.
bool IsPlainArray(pybind11::handle object);

// Describes `array`. If it does not have HostArray's layout, it is first replaced with a copy.
HostArray ToHostArray(pybind11::array& array);

// Returns an uninitialized array in HostArray's layout.
pybind11::array NewArray(const ShapeView& shape);

pybind11::dtype ToDtype(const ElementType& type);

}  // namespace xlaplug::python
