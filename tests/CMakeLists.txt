pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)

# Test code takes longer to optimise than to run.
add_compile_options($<$<COMPILE_LANGUAGE:C>:-O0>)

add_library(test_support support/support.c)
target_link_libraries(test_support PUBLIC quartet_base PkgConfig::CMOCKA)
target_compile_definitions(test_support PUBLIC SOURCE_DIR="${PROJECT_SOURCE_DIR}")

add_library(test_models support/lazy_device.c support/models.c)
target_link_libraries(test_models PUBLIC test_support quartet_engine)

add_library(test_property support/property.c)
target_link_libraries(test_property PUBLIC test_support)

add_library(test_program support/program.c)
target_link_libraries(test_program PUBLIC test_support quartet_cli)
# Under any other spelling than build/quartet, the scripts take it as built.
target_compile_definitions(test_program PRIVATE PROGRAM="$<TARGET_FILE_DIR:quartet>/./quartet")
add_dependencies(test_program quartet)
if(TARGET quartet_mpi)
  target_compile_definitions(test_program PUBLIC MPI_MODULE="$<TARGET_FILE:quartet_mpi>")
endif()

# quartet_test_tool([FOLDER/]NAME [SOURCES more.c...] [LIBRARIES targets...]) builds NAME.c as the
# target NAME, which has the same path under build/ as its source.
function(quartet_test_tool path)
  cmake_parse_arguments(ARG "" "" "SOURCES;LIBRARIES" ${ARGN})
  cmake_path(GET path FILENAME name)
  cmake_path(GET path PARENT_PATH folder)
  add_executable(${name} ${path}.c ${ARG_SOURCES})
  target_link_libraries(${name} PRIVATE ${ARG_LIBRARIES})
  set_target_properties(${name} PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/${folder})
endfunction()

# CTest starts these first, so that no core is idle at the end. `scripts/test.sh --quick` skips them.
set(slow_tests test_cuda_faults test_cuda_program test_cuda_ranks test_cuda_streams test_cudnn_choice
  test_cuda_ops test_data test_kills test_layer_major test_learning test_memory_budget test_placements
  test_ranks test_reward_programs test_scripts test_upstream_matrix)

# As quartet_test_tool(), for a program that CTest runs.
function(quartet_test path)
  quartet_test_tool(${ARGV})
  cmake_path(GET path FILENAME name)
  target_link_libraries(${name} PRIVATE test_support)
  add_test(NAME ${name} COMMAND ${name})
  set_tests_properties(${name} PROPERTIES TIMEOUT 600)
  if(name IN_LIST slow_tests)
    set_tests_properties(${name} PROPERTIES LABELS slow COST 1000)
  endif()
endfunction()

quartet_test(test_includes)
add_subdirectory(support/emulator)
add_subdirectory(base)
add_subdirectory(data)
add_subdirectory(engine)
add_subdirectory(reward)
add_subdirectory(orchestrator)
add_subdirectory(cli)
add_subdirectory(e2e)
add_subdirectory(fuzz)
