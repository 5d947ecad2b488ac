add_library(swap_faults faults.c)
target_link_libraries(swap_faults PUBLIC quartet_swap PRIVATE ${AIO_LIBRARY})
foreach(call open fcntl statx statfs fstatfs fallocate pread pwrite sync_file_range
             io_setup io_submit io_getevents)
  target_link_options(swap_faults INTERFACE LINKER:--wrap=${call})
endforeach()

add_library(swap_fixture fixture.c)
target_link_libraries(swap_fixture PUBLIC swap_faults test_support)

quartet_test(test_swap_config LIBRARIES swap_fixture)
quartet_test(test_swap_faults LIBRARIES swap_fixture)
quartet_test(test_swap_folder LIBRARIES swap_fixture)
quartet_test(test_swap_transfers LIBRARIES swap_fixture)
