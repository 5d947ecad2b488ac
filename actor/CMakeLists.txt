add_library(quartet_actor actor.c distill.c dpo.c kto.c)
target_link_libraries(quartet_actor PUBLIC quartet_engine)
