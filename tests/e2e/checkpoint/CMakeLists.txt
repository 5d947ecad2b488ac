# The program, with a way to strike it at an exact moment.
add_executable(quartet_faulty fault_injection.c ${PROJECT_SOURCE_DIR}/cli/main.c)
target_link_libraries(quartet_faulty PRIVATE quartet_cli)
foreach(call engine_load sampler_batch engine_generate engine_train
             store_gradient_norm run_state_save save_model save_best_model output_finish clock_seconds write fsync
             rename remove unlink)
  target_link_options(quartet_faulty PRIVATE LINKER:--wrap=${call})
endforeach()

add_library(test_runs runs.c)
target_link_libraries(test_runs PUBLIC test_program)
target_compile_definitions(test_runs PUBLIC FAULTY_PROGRAM="$<TARGET_FILE:quartet_faulty>")
add_dependencies(test_runs quartet_faulty)

quartet_test(test_kills LIBRARIES test_runs test_emulated)
quartet_test(test_signals LIBRARIES test_runs)
quartet_test(test_resume_flags LIBRARIES test_runs)
quartet_test(test_overwrite LIBRARIES test_runs)
quartet_test(test_pipeline_resume LIBRARIES test_runs)
quartet_test(test_checkpoint_format LIBRARIES test_runs)
quartet_test(test_checkpoint_models LIBRARIES test_runs)
quartet_test(test_best_model LIBRARIES test_runs)
quartet_test(test_run_health LIBRARIES test_runs)
quartet_test(test_resharding LIBRARIES test_runs)

quartet_test(test_failing_calls SOURCES failing_calls.c LIBRARIES test_runs swap_faults)
foreach(call calloc realloc free mmap munmap write fsync rename mkdir remove fopen opendir
             runtime_create interrupt_catch)
  target_link_options(test_failing_calls PRIVATE LINKER:--wrap=${call})
endforeach()
