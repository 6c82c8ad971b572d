add_library(xlaplug_python MODULE arrays.cc gil.cc object.cc plugin.cc program.cc python_api.cc)
compile_as_one_unit(xlaplug_python -O2)
target_include_directories(xlaplug_python SYSTEM PRIVATE ${Python_INCLUDE_DIRS})
# Python keeps pointers into this library, so it is never unloaded.
target_link_options(xlaplug_python PRIVATE "LINKER:-z,nodelete" "LINKER:--no-undefined"
  "LINKER:--version-script=${PROJECT_SOURCE_DIR}/sdk/exports.map")

install(TARGETS xlaplug_python LIBRARY DESTINATION xlaplug)
# The built-in Python plugin's copy is made here, so that listing plugins writes no file.
install(PROGRAMS $<TARGET_FILE:xlaplug_python> DESTINATION xlaplug_plugins RENAME libpjrt_jaxlib.so)
