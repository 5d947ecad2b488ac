quartet_test(comm/test_rounds LIBRARIES quartet_engine)

quartet_test(decode/test_generation LIBRARIES test_models quartet_actor)
quartet_test(decode/test_kv_pages LIBRARIES test_models quartet_actor)

# AVX-512's width on any processor: the compiler splits each vector.
quartet_vector_kernels(sixteen_lanes 16 -Wno-psabi -O1)
quartet_test(device/test_ops LIBRARIES test_models kernels_sixteen_lanes OpenMP::OpenMP_C)
quartet_test(device/test_cost LIBRARIES quartet_device)
quartet_test(device/test_products LIBRARIES quartet_device OpenMP::OpenMP_C)
add_executable(check_kernels device/check_kernels.c)
target_link_libraries(check_kernels PRIVATE quartet_device)
quartet_test(device/test_recurrent_ops LIBRARIES quartet_device)
quartet_test(device/test_reference LIBRARIES test_models)
quartet_test(device/test_lazy_device LIBRARIES test_models)
add_subdirectory(device/cuda)

quartet_test(model/test_gradients LIBRARIES test_models quartet_actor quartet_critic quartet_reward)
quartet_test(model/test_lora LIBRARIES test_models quartet_actor quartet_reward)
quartet_test(model/test_mixture LIBRARIES test_emulated quartet_actor)
quartet_test(model/test_quantized LIBRARIES test_emulated quartet_actor)
quartet_test(model/test_pytorch_parity
  LIBRARIES test_models quartet_actor quartet_critic quartet_ref quartet_reward)
quartet_test(model/test_teacher LIBRARIES test_emulated quartet_actor)

quartet_test(optim/test_adam_8bit LIBRARIES test_emulated quartet_actor)
quartet_test(optim/test_updates LIBRARIES test_models quartet_actor)

quartet_test(plan/test_step_time LIBRARIES test_models quartet_actor)

add_library(swap_faults swap/faults.c)
target_link_libraries(swap_faults PUBLIC quartet_swap PRIVATE ${AIO_LIBRARY})
foreach(call open fcntl statx statfs fstatfs fallocate pread pwrite sync_file_range
             io_setup io_submit io_getevents)
  target_link_options(swap_faults INTERFACE LINKER:--wrap=${call})
endforeach()
add_library(swap_fixture swap/fixture.c)
target_link_libraries(swap_fixture PUBLIC swap_faults test_support)
quartet_test(swap/test_swap_config LIBRARIES swap_fixture)
quartet_test(swap/test_swap_faults LIBRARIES swap_fixture)
quartet_test(swap/test_swap_folder LIBRARIES swap_fixture)
quartet_test(swap/test_swap_ranges LIBRARIES test_property swap_fixture)
quartet_test(swap/test_swap_transfers LIBRARIES swap_fixture)

quartet_test_tool(weights/copy_tensors LIBRARIES quartet_files)
quartet_test(weights/test_torch_files LIBRARIES quartet_files)
quartet_test(weights/test_weights LIBRARIES test_models)

quartet_test(zero/test_layer_major LIBRARIES test_emulated quartet_actor)
quartet_test(zero/test_offload_faults LIBRARIES swap_faults quartet_cli)
quartet_test(zero/test_offload_traffic LIBRARIES test_models quartet_actor)
quartet_test(zero/test_placements LIBRARIES test_models quartet_orchestrator)
target_link_options(test_placements PRIVATE LINKER:--wrap=swap_write)
