# These run the program, as a user would.
foreach(name bad_input chat chat_data data escape_codes estimate eval flags grpo_rloo lengths
             memory_budget model_folders peft ppo report report_endings scores scripts supervised terminal
             training_options)
  quartet_test(test_${name} LIBRARIES test_program)
endforeach()
quartet_test(test_distill LIBRARIES test_program)
quartet_test(test_export LIBRARIES test_program quartet_files)
quartet_test(test_checked_answers LIBRARIES test_program quartet_orchestrator)
quartet_test(test_config LIBRARIES test_program)
quartet_test(test_tracking SOURCES mock_mlflow.c LIBRARIES test_program)
quartet_test(test_quantization LIBRARIES test_program)
quartet_test(test_reward_programs SOURCES mock_reward_server.c LIBRARIES test_program)

# The launcher, with a shell script for each rank.
add_executable(quartet_mock_trainer mock_trainer.c ${PROJECT_SOURCE_DIR}/cli/main.c)
target_link_libraries(quartet_mock_trainer PRIVATE quartet_cli)
add_dependencies(test_scripts quartet_mock_trainer)
target_compile_definitions(test_scripts PRIVATE MOCK_TRAINER="$<TARGET_FILE:quartet_mock_trainer>")

# The program with a planted fault, which the bands of the examples must catch.
add_executable(quartet_flipped flipped_advantages.c ${PROJECT_SOURCE_DIR}/cli/main.c)
target_link_libraries(quartet_flipped PRIVATE quartet_cli)
target_link_options(quartet_flipped PRIVATE LINKER:--wrap=advantage_whiten)

add_subdirectory(checkpoint)
add_subdirectory(deepspeed)
add_subdirectory(ranks)

quartet_test(cuda/test_cuda_program LIBRARIES test_emulated test_program)
quartet_test(cuda/test_cuda_ranks LIBRARIES test_emulated test_program)
