cmake_minimum_required(VERSION 3.20)
project(xlaplug LANGUAGES CXX)

set(XLAPLUG_PJRT_INCLUDE_DIR "$ENV{XLAPLUG_PJRT_INCLUDE_DIR}"
    CACHE PATH "The folder that holds pjrt_c_api.h; by default the xla-cpu-pjrt wheel's")
option(XLAPLUG_WERROR "Treat compiler warnings as errors" OFF)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)
find_package(Threads REQUIRED)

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

add_compile_options(-Wall -Wextra -Wshadow $<$<BOOL:${XLAPLUG_WERROR}>:-Werror>)

# Each call zeroes a struct. By default, GCC does that with an x86 instruction that starts slowly.
include(CheckCXXCompilerFlag)
check_cxx_compiler_flag(-mstringop-strategy=libcall has_stringop_strategy)
add_compile_options($<$<BOOL:${has_stringop_strategy}>:-mstringop-strategy=libcall>)

file(GLOB pjrt_sources CONFIGURE_DEPENDS pjrt/*.cc)
add_library(xlaplug_pjrt STATIC ${pjrt_sources})
target_include_directories(xlaplug_pjrt PUBLIC "${PROJECT_SOURCE_DIR}" PRIVATE sdk)
target_include_directories(xlaplug_pjrt SYSTEM PUBLIC "${pjrt_include_dir}")
target_link_libraries(xlaplug_pjrt PUBLIC Threads::Threads ${CMAKE_DL_LIBS})

file(GLOB native_sources CONFIGURE_DEPENDS net/*.cc python/*.cc)
pybind11_add_module(_native NO_EXTRAS ${native_sources})
target_link_libraries(_native PRIVATE xlaplug_pjrt)
# Parsing headers takes most of the build's time, and a unity build does it once.
set_target_properties(_native xlaplug_pjrt PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
install(TARGETS _native LIBRARY DESTINATION xlaplug)

add_subdirectory(bridge)
add_subdirectory(layer)

install(FILES "${pjrt_include_dir}/pjrt_c_api.h" DESTINATION xlaplug/include)
install(DIRECTORY sdk/xlaplug DESTINATION xlaplug/include)
install(FILES sdk/xlaplug-config.cmake sdk/exports.map DESTINATION xlaplug/cmake)
