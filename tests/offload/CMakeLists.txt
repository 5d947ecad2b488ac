quartet_test(test_placements LIBRARIES test_models quartet_orchestrator)
target_link_options(test_placements PRIVATE LINKER:--wrap=swap_write)
quartet_test(test_traffic LIBRARIES test_models quartet_actor)
quartet_test(test_budget LIBRARIES test_program)
