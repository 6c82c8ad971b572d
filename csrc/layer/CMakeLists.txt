# Lists the header's functions in the order of its table, so that the layer matches any header.
file(READ "${pjrt_include_dir}/pjrt_c_api.h" header)
string(REGEX MATCHALL "_PJRT_API_STRUCT_FIELD\\([ \n]*PJRT_[A-Za-z0-9_]+\\)" functions "${header}")
list(TRANSFORM functions REPLACE "_PJRT_API_STRUCT_FIELD\\([ \n]*" "XLAPLUG_FUNCTION(")
list(JOIN functions "\n" functions)
file(CONFIGURE OUTPUT pjrt_functions.inc CONTENT "${functions}\n")

add_library(xlaplug_layer MODULE
  capture/capture.cc
  capture/digest.cc
  capture/execution.cc
  capture/journal.cc
  capture/readback.cc
  capture/state.cc
  corrections.cc
  exports.cc
  handles.cc
  padding.cc
  recorder.cc
  timing/profiler.cc
  timing/programs.cc
  timing/timed_call.cc
  timing/timeline.cc
  tracing.cc
  validation.cc
  wrapping.cc
  ../pjrt/named_value.cc
  ../pjrt/xnnpack.cc)
compile_as_one_unit(xlaplug_layer -O1)
# With this, the thunk in each slot is only a jump.
target_compile_options(xlaplug_layer PRIVATE $<$<CONFIG:Release>:-foptimize-sibling-calls>)
target_include_directories(xlaplug_layer PRIVATE "${CMAKE_CURRENT_BINARY_DIR}")
target_link_options(xlaplug_layer PRIVATE
  "LINKER:-z,nodelete" "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map")

add_library(xlaplug_preload MODULE preload.cc)
# Its dlsym needs a tail call, so it is optimized in every kind of build.
target_compile_options(xlaplug_preload PRIVATE -O2 -fno-exceptions -fno-sanitize=all)
target_link_libraries(xlaplug_preload PRIVATE ${CMAKE_DL_LIBS})
target_link_options(xlaplug_preload PRIVATE "LINKER:--as-needed")

install(TARGETS xlaplug_layer xlaplug_preload LIBRARY DESTINATION xlaplug)
