#include "pjrt/signature.h"

namespace xlaplug {
namespace {

std::string FormatShapes(const Shapes& shapes) {
  std::string text;
  for (const auto& shape : shapes) {
    text += (text.empty() ? "" : ", ") + (shape.type ? shape.view().ToString() : "?");
  }
  return "(" + text + ")";
}

Error ShapeMismatch(size_t index, const ShapeView& given, const ShapeView& wanted) {
  return InvalidArgument(
      ArgumentName(index) + " is " + given.ToString() + " but the program takes " +
          wanted.ToString() + ".",
      (given.type != wanted.type ? std::string("Convert it to ") + wanted.type->name
                                 : std::string("Reshape it")) +
          ", or compile the program for " + given.ToString() + ".");
}

Error DeviceMismatch(size_t index, const Device& given, const Device& wanted) {
  if (given.client != wanted.client) {
    return InvalidArgument(ArgumentName(index) + " belongs to another client.",
                           "Copy it with client.put(buffer).");
  }
  return InvalidArgument(ArgumentName(index) + " is on device " + std::to_string(given.Id()) +
                             " but the program runs on device " + std::to_string(wanted.Id()) + ".",
                         "Copy it there with client.put(buffer, device).");
}

}  // namespace

std::string ArgumentName(size_t index) { return "Argument " + std::to_string(index); }

void Signature::RefuseCount(size_t count) const {
  throw InvalidArgument(
      "The program takes " + std::to_string(parameters->size()) +
          (parameters->size() == 1 ? " argument " : " arguments ") + FormatShapes(*parameters) +
          " but got " + std::to_string(count) + ".",
      std::string("Pass one array for each parameter, in order") +
          (count > parameters->size() ? "; JAX drops unused ones unless jit has keep_unused=True."
                                      : "."));
}

void RefuseArgument(size_t index, const Argument& argument, const Device& device,
                    const BufferSpec* wanted) {
  const Buffer* buffer = argument.buffer;
  if (buffer != nullptr) {
    if (buffer->IsKnownDeleted()) throw DeletedBufferError(ArgumentName(index), *buffer);
    if (!(buffer->device() == device)) throw DeviceMismatch(index, buffer->device(), device);
  }
  throw ShapeMismatch(index, argument.shape(), wanted->shape.view());
}

}  // namespace xlaplug
