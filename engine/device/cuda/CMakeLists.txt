# The emulator in tests/ builds these same sources.
set(host choice.c device.c fallback.c matmul.c stream.c
  cudnn/attention.c cudnn/check.c cudnn/plan.c cudnn/shape.c)
set(kernels adam.cu attention.cu attention_backward.cu convolution.cu decode.cu delta_rule.cu
  divergence.cu experts.cu lookup.cu norm.cu plain_matmul.cu pointwise.cu probe.cu quantized.cu
  routing.cu softmax.cu cudnn/offsets.cu)
list(TRANSFORM host PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/)
list(TRANSFORM kernels PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/)
set_property(GLOBAL PROPERTY QUARTET_CUDA_HOST_SOURCES ${host})
set_property(GLOBAL PROPERTY QUARTET_CUDA_KERNEL_SOURCES ${kernels})

if(NOT CMAKE_CUDA_COMPILER_LOADED)
  return()
endif()
find_package(CUDAToolkit 12 REQUIRED)

# The program supplies base/ when it loads the module.
add_library(quartet_cuda MODULE ${host} ${kernels} cudnn/load.c)
target_link_libraries(quartet_cuda PRIVATE CUDA::cudart_static CUDA::cublasLt)
set_target_properties(quartet_cuda PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR} BUILD_RPATH ${CUDAToolkit_LIBRARY_DIR}
  C_VISIBILITY_PRESET hidden CUDA_VISIBILITY_PRESET hidden CUDA_STANDARD 17)
set(flags --threads=2 -Xcompiler=-Wall,-Wextra -Xptxas=--warn-on-spills)
if(QUARTET_WERROR)
  list(APPEND flags -Werror=all-warnings -Xptxas=--warning-as-error)
endif()
target_compile_options(quartet_cuda PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:${flags}>")
set_source_files_properties(adam.cu PROPERTIES COMPILE_OPTIONS -ftz=true)

add_subdirectory(cudnn)
