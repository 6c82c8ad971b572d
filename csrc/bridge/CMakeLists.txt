add_library(xlaplug_python MODULE arrays.cc gil.cc object.cc plugin.cc program.cc python_api.cc)
target_include_directories(xlaplug_python PRIVATE "${PROJECT_SOURCE_DIR}" "${PROJECT_SOURCE_DIR}/sdk")
target_include_directories(xlaplug_python SYSTEM PRIVATE "${pjrt_include_dir}" ${Python_INCLUDE_DIRS})
target_link_libraries(xlaplug_python PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
# Python keeps pointers into this library, so it is never unloaded.
target_link_options(xlaplug_python PRIVATE "LINKER:-z,nodelete" "LINKER:--no-undefined"
  "LINKER:--version-script=${PROJECT_SOURCE_DIR}/sdk/exports.map")
target_compile_options(xlaplug_python PRIVATE $<$<CONFIG:Release>:-O2>)
set_target_properties(xlaplug_python PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)

install(TARGETS xlaplug_python LIBRARY DESTINATION xlaplug)
# The built-in Python plugin's copy is made here, so that listing plugins writes no file.
install(PROGRAMS $<TARGET_FILE:xlaplug_python> DESTINATION xlaplug_plugins RENAME libpjrt_jaxlib.so)
