#include "bridge/object.h"

#include "xlaplug/sdk/event.h"

namespace xlaplug::bridge {
namespace {

using Body = std::function<Object(const Object&)>;

// The GIL guards this. It is null until the import has succeeded.
PyObject* bridge_module = nullptr;

Object TakeException() {
  PyObject *type, *value, *traceback;
  python.PyErr_Fetch(&type, &value, &traceback);
  python.PyErr_NormalizeException(&type, &value, &traceback);
  if (traceback != nullptr) python.PyException_SetTraceback(value, traceback);
  python.Py_DecRef(type);
  python.Py_DecRef(traceback);
  return Object(value);
}

// This serves when the Python half cannot describe an exception, as when it cannot be imported.
sdk::Error BareError(const Object& exception) {
  PyObject* text = python.PyObject_Repr(exception.get());
  const char* letters = text ? python.PyUnicode_AsUTF8AndSize(text, nullptr) : nullptr;
  const std::string message = letters ? letters : "an exception";
  python.Py_DecRef(text);
  python.PyErr_Clear();
  if (bridge_module != nullptr) return {PJRT_Error_Code_INTERNAL, "Python raised " + message + "."};
  return {PJRT_Error_Code_FAILED_PRECONDITION,
          "This plugin's backend is Python, which cannot import xlaplug.sdk: " + message +
              ". Install xlaplug for this interpreter. In a host that is not Python, set "
              "XLAPLUG_PYTHON to the interpreter that has the plugin."};
}

Body* BodyOf(PyObject* capsule) {
  return static_cast<Body*>(python.PyCapsule_GetPointer(capsule, nullptr));
}

PyObject* CallBody(PyObject* capsule, PyObject* arguments) {
  PyObject* answer = nullptr;
  const sdk::Event::Outcome error = sdk::Event::OutcomeOf(
      [&] { answer = Tuple(0, (*BodyOf(capsule))(Object::Borrow(arguments))).release(); });
  if (!error) return answer;
  return Tuple(static_cast<int>(error->code), std::string_view(error->what())).release();
}

// atexit frees its handlers when all have run. So closing at that moment still lets every handler,
// whenever it was registered, use the plugin.
void CloseAfterExitHandlers() {
  // A forked child's handlers are freed without having run.
  const std::shared_ptr<bool> has_run(new bool(false), [](bool* flag) {
    if (*std::unique_ptr<bool>(flag)) CloseForExit();
  });
  const Object handler =
      NewFunction([has_run](const Object&) { return ToPython(*has_run = true); });
  Object(python.PyImport_ImportModule("atexit")).Attribute("register")(handler);
}

}  // namespace

void ThrowPythonError() {
  const Object exception = TakeException();
  static thread_local bool is_describing = false;
  if (bridge_module == nullptr || is_describing) throw BareError(exception);
  is_describing = true;
  const std::unique_ptr<bool, void (*)(bool*)> reset(&is_describing, [](bool* x) { *x = false; });
  const Object described = BridgeModule().Attribute("describe_error")(exception);
  const auto code = static_cast<PJRT_Error_Code>(described[0].Integer());
  if (described[2].Integer() == 0) throw sdk::Error(code, described[1].Bytes());
  InterruptOnRelease();
  throw Interrupted(code, described[1].Bytes());
}

Object Object::Borrow(PyObject* object) {
  python.Py_IncRef(object);
  return Object(object);
}

Object Object::Attribute(const char* name) const {
  return Object(python.PyObject_GetAttrString(object_, name));
}

Object Object::CallWith(const Object& tuple) const {
  return Object(python.PyObject_Call(object_, tuple.get(), nullptr));
}

size_t Object::size() const {
  const Py_ssize_t count = python.PyTuple_Size(object_);
  if (count < 0) ThrowPythonError();
  return count;
}

int64_t Object::Integer() const {
  const int64_t value = python.PyLong_AsLongLong(object_);
  if (value == -1 && python.PyErr_Occurred()) ThrowPythonError();
  return value;
}

double Object::Float() const {
  const double value = python.PyFloat_AsDouble(object_);
  if (value == -1 && python.PyErr_Occurred()) ThrowPythonError();
  return value;
}

std::string Object::Bytes() const {
  char* data;
  Py_ssize_t count;
  if (python.PyBytes_AsStringAndSize(object_, &data, &count) != 0) ThrowPythonError();
  return std::string(data, count);
}

sdk::Shape Object::Shape() const {
  const std::string name = (*this)[0].Bytes();
  const auto* type = element_types::FromName(name);
  if (type == nullptr) throw sdk::Unimplemented("PJRT has no element type " + name + ".");
  sdk::Shape shape = {{}, (*this)[1].Each(&Object::Integer)};
  std::memcpy(&shape.type, &type->code, sizeof(shape.type));
  return shape;
}

Object ToPython(std::string_view bytes) {
  return Object(python.PyBytes_FromStringAndSize(bytes.data(), bytes.size()));
}

Object ToPython(const sdk::Shape& shape) {
  const auto* type = element_types::FromCode(sdk::ReadEnum(shape.type));
  if (type == nullptr) throw sdk::Unimplemented("This plugin does not support that element type.");
  return Tuple(std::string_view(type->name), shape.dims);
}

Object NewFunction(Body body) {
  static PyMethodDef definition = {"callback", CallBody, METH_VARARGS, nullptr};
  const Object capsule(python.PyCapsule_New(new Body(std::move(body)), nullptr,
                                            [](PyObject* held) { delete BodyOf(held); }));
  return Object(python.PyCMethod_New(&definition, capsule.get(), nullptr, nullptr));
}

Object BridgeModule() {
  if (bridge_module == nullptr) {
    Object imported(python.PyImport_ImportModule("xlaplug.sdk._bridge"));
    if (python.is_embedded) imported.Attribute("prepare_embedded")();
    CloseAfterExitHandlers();
    bridge_module = imported.release();
  }
  return Object::Borrow(bridge_module);
}

}  // namespace xlaplug::bridge
