add_library(test_rows reading.c)
target_link_libraries(test_rows PUBLIC test_support quartet_rows)

quartet_test(test_rows_escapes LIBRARIES test_program)
quartet_test(test_rows_examples LIBRARIES quartet_examples OpenMP::OpenMP_C)
quartet_test(test_rows_held_out LIBRARIES quartet_orchestrator)
quartet_test(test_rows_named LIBRARIES test_rows)
quartet_test(test_rows_read LIBRARIES test_rows)
quartet_test(test_rows_split LIBRARIES test_rows)
