pkg_check_modules(PCRE2 REQUIRED IMPORTED_TARGET libpcre2-8)
pkg_check_modules(UTF8PROC REQUIRED IMPORTED_TARGET libutf8proc)
pkg_check_modules(SENTENCEPIECE REQUIRED IMPORTED_TARGET sentencepiece)

add_library(quartet_tokenizer
  added.c bpe.c byte_level.c chat_template.c decoder.c files.c load.c load_added.c
  normalizer.c outline.c pattern.c piece_model.cc restore_added.c save.c settings.c splitter.c
  tokenizer.c vocabulary.c)
target_link_libraries(quartet_tokenizer
  PUBLIC quartet_base
  PRIVATE PkgConfig::PCRE2 PkgConfig::UTF8PROC PkgConfig::SENTENCEPIECE)
