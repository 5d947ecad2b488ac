pkg_check_modules(CURL REQUIRED IMPORTED_TARGET libcurl>=7.66)
find_package(Threads REQUIRED)

add_library(quartet_reward
  checker.c checker_pool.c final_answer.c grader.c http_client.c numbers.c pairwise_loss.c redact.c
  replies.c requests.c reward.c score_parts.c scorer.c subprocess.c)
target_link_libraries(quartet_reward PUBLIC quartet_engine quartet_examples
  PRIVATE PkgConfig::CURL Threads::Threads)
