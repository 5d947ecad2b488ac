pkg_check_modules(CJSON REQUIRED IMPORTED_TARGET libcjson)

add_library(quartet_base file.c json.c log.c memory.c random.c status.c text.c)
target_link_libraries(quartet_base PUBLIC PkgConfig::CJSON m)
