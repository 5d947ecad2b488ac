add_library(quartet_cli cli.c flags/commands.c deepspeed/config.c deepspeed/config_keys.c flags/table.c launch/argv.c launch/hosts.c deepspeed/resources.c deepspeed/stand_in.c flags/manual.c
  flags/lookup.c flags/parse.c launch/ranks.c deepspeed/recipes.c flags/resume.c flags/resolve.c pipeline.c flags/values.c
  report/samples.c report/axis.c report/bars.c report/chart.c report/curve.c report/end_of_run.c
  report/summary.c report/run_log.c report/html.c report/page.c report/panels.c report/report.c
  report/time_and_memory.c report/runs.c report/settings.c report/style.c
  launch/run_step.c launch/supervisor.c launch/tee.c
  config/credentials.c config/document.c config/read.c config/write.c flags/foreign_names.c tracking.c)
pkg_check_modules(YAML REQUIRED IMPORTED_TARGET yaml-0.1)
target_link_libraries(quartet_cli PUBLIC quartet_orchestrator PRIVATE PkgConfig::YAML)

add_executable(quartet main.c)
target_link_libraries(quartet PRIVATE quartet_cli)
set_target_properties(quartet PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
foreach(module quartet_cuda quartet_cudnn quartet_mpi quartet_nccl)
  if(TARGET ${module})
    add_dependencies(quartet ${module})
  endif()
endforeach()

# The stand-in for DeepSpeed's launcher is the same program under that name, in a folder of its own.
add_custom_command(TARGET quartet POST_BUILD
  COMMAND ${CMAKE_COMMAND} -E make_directory ${PROJECT_BINARY_DIR}/deepspeed-chat
  COMMAND ${CMAKE_COMMAND} -E create_symlink ../quartet ${PROJECT_BINARY_DIR}/deepspeed-chat/deepspeed)
add_custom_target(deepspeed DEPENDS quartet)

add_custom_command(TARGET quartet POST_BUILD WORKING_DIRECTORY ${PROJECT_BINARY_DIR}
  COMMAND quartet manual man > quartet.1
  COMMAND quartet manual bash > quartet.bash)
