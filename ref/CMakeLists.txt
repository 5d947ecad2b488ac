add_library(quartet_ref ref.c)
target_link_libraries(quartet_ref PUBLIC quartet_engine)
