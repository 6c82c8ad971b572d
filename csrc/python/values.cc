#include "python/values.h"

namespace xlaplug::python {
namespace {

// An environment variable may hold bytes that are not UTF-8. The plugin gets them unchanged.
std::string ToBytes(py::handle text) {
  return text.attr("encode")("utf-8", "surrogateescape").cast<std::string>();
}

Value ToValue(py::handle value) {
  if (py::isinstance<py::bool_>(value)) return value.cast<bool>();
  if (py::isinstance<py::int_>(value)) return value.cast<int64_t>();
  if (py::isinstance<py::float_>(value)) return value.cast<float>();
  if (py::isinstance<py::str>(value)) return ToBytes(value);
  return value.cast<std::vector<int64_t>>();
}

}  // namespace

py::str ToText(std::string_view bytes) {
  PyObject* text = PyUnicode_DecodeUTF8(bytes.data(), bytes.size(), "backslashreplace");
  if (text == nullptr) throw py::error_already_set();
  return py::reinterpret_steal<py::str>(text);
}

py::dict ToDict(const NamedValues& values) {
  py::dict result;
  for (const auto& [name, value] : values) {
    const auto* text = std::get_if<std::string>(&value);
    result[ToText(name)] = text ? ToText(*text) : py::cast(value);
  }
  return result;
}

NamedValues ToNamedValues(const py::dict& values) {
  NamedValues result;
  for (auto [name, value] : values) result.emplace_back(ToBytes(name), ToValue(value));
  return result;
}

}  // namespace xlaplug::python
