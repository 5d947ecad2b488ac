add_library(record_text record_text.c)
target_link_libraries(record_text PUBLIC quartet_containers)

add_executable(dump_records dump_records.c)
target_link_libraries(dump_records PRIVATE record_text)

add_executable(list_splits list_splits.c)
target_link_libraries(list_splits PRIVATE quartet_containers)

add_library(test_reading reading.c)
target_link_libraries(test_reading PUBLIC record_text test_support)

pkg_check_modules(ZLIB REQUIRED IMPORTED_TARGET zlib)
quartet_test(test_containers_text LIBRARIES test_reading PkgConfig::ZLIB)
quartet_test(test_containers_parquet LIBRARIES test_reading)
quartet_test(test_containers_folders LIBRARIES quartet_containers)
quartet_test(test_containers_expansion LIBRARIES quartet_containers PkgConfig::ZLIB)
