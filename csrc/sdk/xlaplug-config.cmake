# find_package(xlaplug) gives the target xlaplug::sdk and the function xlaplug_add_plugin.
include_guard(GLOBAL)
find_package(Threads REQUIRED)

add_library(xlaplug::sdk INTERFACE IMPORTED GLOBAL)
target_include_directories(xlaplug::sdk INTERFACE "${CMAKE_CURRENT_LIST_DIR}/../include")
target_compile_features(xlaplug::sdk INTERFACE cxx_std_17)
target_link_libraries(xlaplug::sdk INTERFACE Threads::Threads)

# xlaplug_add_plugin(NAME SOURCE...): a library that exports GetPjrtApi and nothing else.
function(xlaplug_add_plugin name)
  add_library(${name} MODULE ${ARGN})
  target_link_libraries(${name} PRIVATE xlaplug::sdk)
  target_link_options(${name} PRIVATE
    "LINKER:--version-script=${CMAKE_CURRENT_FUNCTION_LIST_DIR}/exports.map"
    "LINKER:--no-undefined")
  set_target_properties(${name} PROPERTIES CXX_VISIBILITY_PRESET hidden)
endfunction()
