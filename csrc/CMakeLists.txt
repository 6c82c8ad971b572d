cmake_minimum_required(VERSION 3.20)
project(xlaplug LANGUAGES CXX)

set(XLAPLUG_PJRT_INCLUDE_DIR "$ENV{XLAPLUG_PJRT_INCLUDE_DIR}"
    CACHE PATH "The folder that holds pjrt_c_api.h; by default the xla-cpu-pjrt wheel's")
option(XLAPLUG_WERROR "Turn on compiler warnings, as errors" OFF)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

# With this set, pybind11 does not test the compiler for link-time optimization.
set(CMAKE_INTERPROCEDURAL_OPTIMIZATION OFF CACHE BOOL "Use link-time optimization")
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)

# This is not cached, because an isolated build's wheel is gone by the next build.
set(pjrt_include_dir "${XLAPLUG_PJRT_INCLUDE_DIR}")
if(pjrt_include_dir)
  get_filename_component(pjrt_include_dir "${pjrt_include_dir}" ABSOLUTE
                         BASE_DIR "${PROJECT_SOURCE_DIR}/..")
else()
  execute_process(
    COMMAND "${Python_EXECUTABLE}" -c
            "import xla_plugins.xla_cpu_pjrt as wheel; print(wheel.__path__[0] + '/include')"
    OUTPUT_VARIABLE pjrt_include_dir OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
endif()
if(NOT EXISTS "${pjrt_include_dir}/pjrt_c_api.h")
  message(FATAL_ERROR
    "pjrt_c_api.h was not found (looked in '${pjrt_include_dir}'). Install xla-cpu-pjrt, or set "
    "XLAPLUG_PJRT_INCLUDE_DIR to the folder that holds the header.")
endif()

if(XLAPLUG_WERROR)
  add_compile_options(-Wall -Wextra -Wshadow -Werror)
endif()

# Each call zeroes a struct. By default, GCC does that with an x86 instruction that starts slowly.
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  add_compile_options(-mstringop-strategy=libcall)
endif()

include_directories("${PROJECT_SOURCE_DIR}" sdk)
include_directories(SYSTEM "${pjrt_include_dir}")

# Compiles a target as one translation unit, because parsing headers takes a third of the time. The
# level of optimization is as low as the target's work allows, because users wait for this build.
function(compile_as_one_unit target level)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  target_compile_options(${target} PRIVATE -pthread $<$<CONFIG:Release>:${level}>)
  target_link_libraries(${target} PRIVATE -pthread ${CMAKE_DL_LIBS})
endfunction()

# These run for each call, transfer or read. In one unit, calls between them are inlined.
set(hot_sources
  pjrt/api.cc
  pjrt/buffer.cc
  pjrt/donated.cc
  pjrt/event.cc
  pjrt/executable.cc
  pjrt/signature.cc
  pjrt/upload.cc
  python/arrays.cc
  python/buffer.cc
  python/deferred.cc
  python/executable.cc
  python/gathering.cc
  python/gil.cc
  python/plain_put.cc
  python/reading.cc
  python/waiting.cc)
file(GLOB cold_sources RELATIVE "${PROJECT_SOURCE_DIR}" CONFIGURE_DEPENDS
     net/*.cc pjrt/*.cc python/*.cc)
list(REMOVE_ITEM cold_sources ${hot_sources})

add_library(hot OBJECT ${hot_sources})
add_library(cold OBJECT ${cold_sources})
compile_as_one_unit(hot -O2)
compile_as_one_unit(cold -Og)
# This saves a jump in each call of Python or libc.
target_compile_options(hot PRIVATE -fno-plt)
target_link_libraries(hot PRIVATE pybind11::module)
target_link_libraries(cold PRIVATE pybind11::module)

# Of an inline function that both units have, the linker keeps the first copy.
pybind11_add_module(_native NO_EXTRAS $<TARGET_OBJECTS:hot> $<TARGET_OBJECTS:cold>)
target_link_libraries(_native PRIVATE -pthread ${CMAKE_DL_LIBS})
target_link_options(_native PRIVATE
  "LINKER:--version-script=${PROJECT_SOURCE_DIR}/python/exports.map")
install(TARGETS _native LIBRARY DESTINATION xlaplug)

# The longer one starts first.
add_subdirectory(layer)
add_subdirectory(bridge)

install(FILES "${pjrt_include_dir}/pjrt_c_api.h" DESTINATION xlaplug/include)
install(DIRECTORY sdk/xlaplug DESTINATION xlaplug/include)
install(FILES sdk/xlaplug-config.cmake sdk/exports.map DESTINATION xlaplug/cmake)
