add_library(quartet_cli cli.c flags.c parse.c)
target_link_libraries(quartet_cli PUBLIC quartet_orchestrator)
target_compile_definitions(quartet_cli PRIVATE QUARTET_VERSION="${PROJECT_VERSION}")

add_executable(quartet main.c)
target_link_libraries(quartet PRIVATE quartet_cli)
set_target_properties(quartet PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
