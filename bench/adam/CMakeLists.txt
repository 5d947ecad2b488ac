add_executable(bench_adam EXCLUDE_FROM_ALL bench_adam.c)
target_link_libraries(bench_adam PRIVATE quartet_device m)
