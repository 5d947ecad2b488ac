cmake_minimum_required(VERSION 3.21)
project(quartet VERSION 0.1.0 LANGUAGES C CXX)

option(QUARTET_TESTS "Build the tests (needs cmocka)" ON)
option(QUARTET_WERROR "Treat compiler warnings as errors" OFF)
option(QUARTET_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_C_FLAGS_RELEASE "-O2 -g") # assertions stay on: they guard contracts, outside inner loops

include_directories(${PROJECT_SOURCE_DIR})
add_compile_definitions(_GNU_SOURCE)
add_compile_options(-Wall -Wextra -Wshadow -Wvla -Wformat=2
  "$<$<COMPILE_LANGUAGE:C>:-Wstrict-prototypes;-Wmissing-prototypes>")
if(QUARTET_WERROR)
  add_compile_options(-Werror)
endif()
if(QUARTET_SANITIZE)
  add_compile_options(-fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=address,undefined)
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

if(QUARTET_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
