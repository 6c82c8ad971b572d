// Converts arrays and dtypes between Python and C++. NumPy is imported on first use.
#pragma once

#include "pjrt/shape.h"
#include "python/bindings.h"

namespace xlaplug::python {

// Returns false for subclasses of ndarray, whose bytes may not be their whole value.
bool IsPlainArray(py::handle object);

// Describes `array`. If it does not have HostArray's layout, it is first replaced with a copy.
HostArray ToHostArray(py::array& array);

// Returns an uninitialized array in HostArray's layout.
py::array NewArray(const ShapeView& shape);

py::dtype ToDtype(const ElementType& type);

}  // namespace xlaplug::python
