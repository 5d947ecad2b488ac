find_package(Threads REQUIRED)

quartet_test(test_base_file)
quartet_test(test_base_json)
quartet_test(test_base_memory)
quartet_test(test_base_random)
quartet_test(test_base_status LIBRARIES Threads::Threads)
quartet_test(test_base_text)
