quartet_test(test_credit LIBRARIES test_models quartet_orchestrator)
quartet_test(test_learning LIBRARIES test_models quartet_orchestrator)
quartet_test(test_estimators LIBRARIES test_program)
quartet_test(test_checkers SOURCES mock_rewards.c LIBRARIES test_program)

# The program with a planted fault, which the bands of the examples must catch.
add_executable(quartet_flipped flipped.c ${PROJECT_SOURCE_DIR}/cli/main.c)
target_link_libraries(quartet_flipped PRIVATE quartet_cli)
target_link_options(quartet_flipped PRIVATE LINKER:--wrap=advantage_whiten)
