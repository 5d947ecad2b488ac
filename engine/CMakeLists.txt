add_subdirectory(device)
add_subdirectory(comm)
add_subdirectory(weights/formats)
add_subdirectory(swap)

add_library(quartet_engine
  checkpoint.c ema.c forward.c layer_major.c lifecycle.c micro_batch.c pass_set.c pass_setup.c
  runtime.c stored_model.c teacher.c
  decode/decoder.c decode/generate.c decode/pages.c decode/prefill.c decode/scheduler.c decode/stop_strings.c
  optim/adamw.c optim/loss_scale.c optim/narrow.c optim/schedule.c
  plan/fit.c plan/plan.c plan/print.c plan/speeds.c plan/step_time.c
  weights/export.c weights/file_form.c weights/labels.c weights/masters.c weights/peft.c
  weights/peft_load.c weights/peft_save.c weights/peft_targets.c
  weights/moment_file.c weights/pieces.c weights/rounding.c weights/towers.c weights/weights.c
  weights/codes.c weights/end_row.c weights/load.c weights/quantize.c
  weights/gguf/architectures.c weights/gguf/metadata.c weights/gguf/rotary.c
  weights/gguf/tensor_names.c weights/gguf/write.c
  zero/collectives.c zero/hold.c zero/layout.c zero/lease.c zero/moments.c zero/staging.c
  zero/transfer.c zero/update.c)
target_link_libraries(quartet_engine PUBLIC quartet_comm quartet_files quartet_swap PRIVATE OpenMP::OpenMP_C)
pkg_check_modules(PCRE2 REQUIRED IMPORTED_TARGET libpcre2-8)
target_link_libraries(quartet_engine PRIVATE PkgConfig::PCRE2)
add_subdirectory(model)
