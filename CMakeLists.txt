cmake_minimum_required(VERSION 3.21)
project(quartet VERSION 0.3.0 LANGUAGES C CXX)

option(QUARTET_TESTS "Build the tests (needs cmocka)" ON)
set(QUARTET_CUDA AUTO CACHE STRING "Build the CUDA module: ON, OFF, or AUTO if there is a toolkit")
set(QUARTET_CUDA_CARDS local CACHE STRING
  "The GPUs to compile for: all, or local for this machine's (sm_80 and its PTX if it has none)")
option(QUARTET_WERROR "Treat compiler warnings as errors" OFF)
option(QUARTET_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)
option(QUARTET_FUZZ "Build the libFuzzer programs of tests/fuzz (needs Clang)" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
# Assertions stay on: they guard contracts, outside inner loops. -g1 is enough for backtraces.
set(CMAKE_C_FLAGS_RELEASE "-O2 -g1")
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG") # -O3 takes twice as long on the emulated kernels
set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON) # CUDA and MPI often lie outside the loader's path

if(QUARTET_CUDA STREQUAL AUTO)
  include(CheckLanguage)
  check_language(CUDA) # also tries whether nvcc accepts the host's compiler
endif()
if(QUARTET_CUDA AND (NOT QUARTET_CUDA STREQUAL AUTO OR CMAKE_CUDA_COMPILER))
  set(named_architectures ${CMAKE_CUDA_ARCHITECTURES})
  if(NOT named_architectures)
    set(named_architectures $ENV{CUDAARCHS})
  endif()
  set(CMAKE_CUDA_ARCHITECTURES 80) # for CMake's trial of nvcc, and so that it caches no default
  enable_language(CUDA)
  include(engine/device/cuda/architectures.cmake)
  set(CMAKE_CUDA_FLAGS_RELEASE "-O2 -lineinfo")
endif()

include_directories(${PROJECT_SOURCE_DIR})
add_compile_definitions(_GNU_SOURCE QUARTET_VERSION="${PROJECT_VERSION}")
set(warnings -Wall -Wextra -Wshadow -Wvla -Wformat=2)
if(QUARTET_WERROR)
  list(APPEND warnings -Werror)
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:C,CXX>:${warnings}>"
  "$<$<COMPILE_LANGUAGE:C>:-Wstrict-prototypes;-Wmissing-prototypes>")
# An assertion names its file from the root, and not by the folder that it was built in.
add_compile_options("$<$<COMPILE_LANGUAGE:C,CXX>:-fmacro-prefix-map=${PROJECT_SOURCE_DIR}/=>")
if(QUARTET_SANITIZE)
  # At -O2, instrumented code takes twice as long to compile, and the vector kernels far longer.
  add_compile_options(-O1 -g1 -fsanitize=address,undefined -fno-sanitize-recover=all
    -fno-omit-frame-pointer)
  add_link_options(-fsanitize=address,undefined)
endif()
if(QUARTET_FUZZ)
  add_compile_options(-fsanitize=fuzzer-no-link)
endif()

find_package(OpenMP REQUIRED COMPONENTS C)
find_package(PkgConfig REQUIRED)

add_subdirectory(base)
add_subdirectory(data)
add_subdirectory(engine)
add_subdirectory(actor)
add_subdirectory(critic)
add_subdirectory(ref)
add_subdirectory(reward)
add_subdirectory(orchestrator)
add_subdirectory(cli)
add_subdirectory(bench/adam)
add_subdirectory(bench/machine)
add_subdirectory(bench/parallelism)
add_subdirectory(bench/swap)
include(cmake/install.cmake)
include(cmake/package.cmake)

if(QUARTET_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
