// This uses only libc, because the preloaded library includes it.
#pragma once

#include <stdarg.h>
#include <stdio.h>

namespace xlaplug::layer {

// Prints a line on standard error. A path in it may hold anything, so only ASCII text goes out raw.
__attribute__((format(printf, 1, 2))) inline void PrintMessage(const char* format, ...) {
  char text[1024], line[4 * sizeof(text)] = "";
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(text, sizeof(text), format, arguments);
  va_end(arguments);
  char* end = line;
  for (const char* next = text; *next != '\0'; ++next) {
    const unsigned char byte = *next;
    end += snprintf(end, sizeof("\\xff"), byte >= ' ' && byte <= '~' ? "%c" : "\\x%02x", byte);
  }
  fprintf(stderr, "xlaplug: %s\n", line);
}

}  // namespace xlaplug::layer
