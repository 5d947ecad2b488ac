add_library(quartet_conversation conversation.c strings.c)
target_link_libraries(quartet_conversation PUBLIC quartet_base)

# Each file of templates/ becomes a row of the table in builtin.c.
set(rows "")
foreach(name human_assistant chatml chatml-tools smollm2 qwen2 qwen2.5 qwen3 llama2 llama3 llama3.2
    mistral mistral-spaced)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS templates/${name}.jinja)
  file(READ templates/${name}.jinja bytes HEX)
  string(REGEX REPLACE "(..)" "\\\\x\\1" bytes "${bytes}")
  string(APPEND rows "{\"${name}\", \"${bytes}\"},\n")
endforeach()
file(GENERATE OUTPUT ${CMAKE_CURRENT_BINARY_DIR}/templates.inc CONTENT "${rows}")

add_library(quartet_chat
  answer.c builtin.c chat.c completion.c left_out.c messages.c observation.c preamble.c probe.c
  render.c spans.c template.c)
target_include_directories(quartet_chat PRIVATE ${PROJECT_BINARY_DIR})
target_link_libraries(quartet_chat PUBLIC quartet_conversation quartet_jinja quartet_tokenizer)
