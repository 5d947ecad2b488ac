# quartet_vector_kernels(VARIANT LANES [flags...]) builds cpu/vector/ as the target kernels_VARIANT.
function(quartet_vector_kernels variant lanes)
  set(sources adam.c adam_8bit.c attention.c attention_backward.c attention_tile.c convolution.c
    decode.c delta_rule.c divergence.c install.c matmul.c mixture.c norm.c packed.c peaks.c
    pointwise.c quantized.c rows.c softmax.c streamed.c)
  list(TRANSFORM sources PREPEND ${PROJECT_SOURCE_DIR}/engine/device/cpu/vector/)
  add_library(kernels_${variant} ${sources})
  target_compile_definitions(kernels_${variant} PRIVATE VARIANT=${variant} LANES=${lanes})
  target_compile_options(kernels_${variant} PRIVATE -ffp-contract=fast -fno-math-errno ${ARGN})
  # Adam rounds each operation by itself, as it does on a GPU.
  set_source_files_properties(${PROJECT_SOURCE_DIR}/engine/device/cpu/vector/adam.c
    ${PROJECT_SOURCE_DIR}/engine/device/cpu/vector/adam_8bit.c
    PROPERTIES COMPILE_OPTIONS -ffp-contract=off)
  target_link_libraries(kernels_${variant} PRIVATE OpenMP::OpenMP_C m)
endfunction()

add_library(quartet_device cases.c check.c compare.c cost.c cpu/cpu.c cpu/threaded.c cpu/reference.c
  cpu/reference_attention.c cuda/cards.c cuda/load.c full_size/build.c full_size/check.c
  full_size/runs.c full_size/timing.c full_size/workloads.c profile.c trial.c trial_ops.c)
target_sources(quartet_device PRIVATE cpu/reference_mixture.c mixture_cases.c
  cpu/reference_recurrent.c recurrent_cases.c quantized_cases.c cpu/reference_adam_8bit.c)
set_source_files_properties(cpu/reference_adam_8bit.c PROPERTIES COMPILE_OPTIONS -ffp-contract=off)
quartet_vector_kernels(portable 4)
target_link_libraries(quartet_device PUBLIC quartet_base PRIVATE OpenMP::OpenMP_C kernels_portable)

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  quartet_vector_kernels(avx2 8 -march=haswell -mtune=skylake)
  quartet_vector_kernels(avx512 16 -march=skylake-avx512 -mprefer-vector-width=512)
  find_path(DNNL_INCLUDE_DIR dnnl.h REQUIRED)
  find_library(DNNL_LIBRARY dnnl REQUIRED)
  target_sources(kernels_avx512 PRIVATE cpu/vector/amx.c)
  target_include_directories(kernels_avx512 SYSTEM PRIVATE ${DNNL_INCLUDE_DIR})
  target_link_libraries(kernels_avx512 PRIVATE ${DNNL_LIBRARY})
  target_link_libraries(quartet_device PRIVATE kernels_avx2 kernels_avx512)
endif()

# The CUDA module uses these in the program that loads it.
foreach(symbol log_note log_warning memory_map_pages memory_unmap_pages memory_zeroed module_load
    size_text status_message status_prefix_message status_set_message type_names type_narrow
    type_widen)
  target_link_options(quartet_device INTERFACE
    LINKER:--undefined=${symbol},--export-dynamic-symbol=${symbol})
endforeach()
target_link_libraries(quartet_device PRIVATE ${CMAKE_DL_LIBS})
add_subdirectory(cuda)
