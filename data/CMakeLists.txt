add_subdirectory(examples)
add_subdirectory(hub)
add_subdirectory(rows)
add_subdirectory(tokenizer)
