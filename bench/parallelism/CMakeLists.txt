add_library(bench_spans MODULE EXCLUDE_FROM_ALL spans.c)
target_link_libraries(bench_spans PRIVATE ${CMAKE_DL_LIBS})
