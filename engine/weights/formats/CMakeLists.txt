add_library(quartet_files
  coded.c format.c gguf.c pickle.c safetensors.c state_dict.c tensors.c torch.c zip.c)
target_link_libraries(quartet_files PUBLIC quartet_base)
