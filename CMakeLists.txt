cmake_minimum_required(VERSION 3.20)
project(gpuroll VERSION 0.1.0 LANGUAGES C)

option(GPUROLL_TESTS "Build the unit tests and test doubles (needs cmocka)" OFF)
option(GPUROLL_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)
option(GPUROLL_WERROR "Treat compiler warnings as errors" OFF)

if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE RelWithDebInfo CACHE STRING "Build type" FORCE)
endif()

set(CMAKE_C_STANDARD 17)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON) # The lower layers also go into libgpuroll.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

add_compile_definitions(_GNU_SOURCE GPUROLL_VERSION="${PROJECT_VERSION}")
add_compile_options(-Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wvla)
add_link_options(LINKER:--as-needed)
if(GPUROLL_WERROR)
    add_compile_options(-Werror)
endif()
if(GPUROLL_SANITIZE)
    add_compile_options(-fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all
                        -fno-omit-frame-pointer)
    add_link_options(-fsanitize=address,undefined)
endif()

include(GNUInstallDirs)
find_package(PkgConfig REQUIRED)
pkg_check_modules(zmq REQUIRED IMPORTED_TARGET libzmq)
pkg_check_modules(czmq REQUIRED IMPORTED_TARGET libczmq)
pkg_check_modules(protobuf_c REQUIRED IMPORTED_TARGET libprotobuf-c)
pkg_check_modules(libconfig REQUIRED IMPORTED_TARGET libconfig)
pkg_check_modules(jansson REQUIRED IMPORTED_TARGET jansson)
find_path(UTHASH_INCLUDE_DIR uthash.h REQUIRED)
include_directories(SYSTEM ${UTHASH_INCLUDE_DIR})

add_subdirectory(proto)
add_subdirectory(common)
add_subdirectory(agent)
add_subdirectory(aggregator)
add_subdirectory(client)

if(GPUROLL_TESTS)
    enable_testing()
    add_subdirectory(tests)
endif()
