pkg_check_modules(CURL REQUIRED IMPORTED_TARGET libcurl>=7.66)

add_library(quartet_reward checker.c child.c judge.c pairs.c public_name.c reward.c server.c)
target_link_libraries(quartet_reward PUBLIC quartet_engine quartet_examples PRIVATE PkgConfig::CURL)
