add_library(quartet_reward judge.c pairs.c reward.c)
target_link_libraries(quartet_reward PUBLIC quartet_engine quartet_examples)
