add_library(quartet_critic advantage.c critic.c)
target_link_libraries(quartet_critic PUBLIC quartet_engine)
