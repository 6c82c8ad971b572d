#include "bridge/python_api.h"

#include <dlfcn.h>

#include <cstdio>
#include <filesystem>
#include <fstream>
#include <mutex>

#include "xlaplug/sdk/error.h"

namespace xlaplug::bridge {
namespace {

namespace fs = std::filesystem;

const std::string kVersion =
    std::to_string(PY_MAJOR_VERSION) + "." + std::to_string(PY_MINOR_VERSION);

// This runs during the load, because the host may change its working directory afterwards.
const std::string& library_path = *new std::string([] {
  Dl_info info{};
  dladdr(reinterpret_cast<void*>(&StartPython), &info);
  std::error_code ignored;
  return fs::canonical(info.dli_fname, ignored).string();
}());

sdk::Error CannotStart(const std::string& reason) {
  return {PJRT_Error_Code_FAILED_PRECONDITION,
          "This plugin's backend is Python, which cannot be started: " + reason +
              " Set XLAPLUG_PYTHON to the interpreter that has the plugin. It needs a shared "
              "libpython."};
}

std::string FindInterpreter() {
  if (const char* chosen = std::getenv("XLAPLUG_PYTHON"); chosen && *chosen) return chosen;
  const fs::path folder = fs::path(library_path).parent_path();
  // A plugin's own copy of this library has the interpreter's path in a file beside it.
  std::string recorded;
  if (std::getline(std::ifstream(folder / "interpreter"), recorded, '\0')) return recorded;
  for (fs::path parent = folder; parent.has_relative_path(); parent = parent.parent_path()) {
    const fs::path interpreter = parent / "bin" / ("python" + kVersion);
    if (access(interpreter.c_str(), X_OK) == 0) return interpreter;
  }
  return "python" + kVersion;
}

std::string ShellQuoted(const std::string& word) {
  std::string quoted = "'";
  for (const char letter : word) quoted += letter == '\'' ? "'\\''" : std::string(1, letter);
  return quoted + "'";
}

// Returns the interpreter's own absolute path, and that of its shared library.
std::pair<std::string, std::string> AskInterpreter(const std::string& interpreter) {
  const char* script =
      "import os, sys, sysconfig; get = sysconfig.get_config_var; "
      "library = get('LIBDIR') + '/libpython' + get('LDVERSION') + '.so.1.0'; "
      "os.write(3, os.fsencode(sys.executable + chr(0) + library))";
  const std::string command =
      ShellQuoted(interpreter) + " -I -c " + ShellQuoted(script) + " 3>&1 1>&2";
  std::string answer;
  if (FILE* pipe = popen(command.c_str(), "re")) {
    for (int letter; (letter = std::fgetc(pipe)) != EOF;) answer += static_cast<char>(letter);
    pclose(pipe);
  }
  const size_t end = answer.find('\0');
  if (end == answer.npos) throw CannotStart(interpreter + " did not run.");
  return {answer.substr(0, end), answer.substr(end + 1)};
}

void* Symbol(const char* name) {
  if (void* address = dlsym(RTLD_DEFAULT, name)) return address;
  throw CannotStart(std::string("it lacks the function ") + name + ".");
}

void ResolveFunctions() {
#define XLAPLUG_RESOLVE(name) \
  python.name.address = reinterpret_cast<decltype(&::name)>(Symbol(#name));
  XLAPLUG_PYTHON_FUNCTIONS(XLAPLUG_RESOLVE)
#undef XLAPLUG_RESOLVE
}

bool IsRunning() {
  void* function = dlsym(RTLD_DEFAULT, "Py_IsInitialized");
  return function != nullptr && reinterpret_cast<int (*)()>(function)() != 0;
}

// The interpreter is never finalized, because the host may call the plugin until its very end.
void Embed() {
  const auto [interpreter, library] = AskInterpreter(FindInterpreter());
  // Extension modules expect to find Python's functions among the global symbols.
  if (dlopen(library.c_str(), RTLD_NOW | RTLD_GLOBAL) == nullptr) {
    throw CannotStart(std::string(dlerror()) + ".");
  }
  ResolveFunctions();
  // The limited API has no other way to choose the environment. The header deprecates it.
  const auto set_name = reinterpret_cast<void (*)(const wchar_t*)>(Symbol("Py_SetProgramName"));
  set_name(python.Py_DecodeLocale(interpreter.c_str(), nullptr));
  python.Py_InitializeEx(/*install signal handlers=*/0);
  python.is_embedded = true;
  python.PyEval_SaveThread();
}

}  // namespace

void StartPython() {
  static std::atomic<bool> has_started = false;
  static auto& mutex = *new std::mutex;
  if (has_started) return;
  std::lock_guard lock(mutex);
  if (has_started) return;
  IsRunning() ? ResolveFunctions() : Embed();
  has_started = true;
}

const char* LibraryPath() { return library_path.c_str(); }

}  // namespace xlaplug::bridge
