add_library(quartet_rows
  container.c json_records.c numpy_permutation.c read.c rows.c shape.c split.c)
target_link_libraries(quartet_rows PUBLIC quartet_base)
