add_library(quartet_orchestrator
  options.c
  setup/data_sources.c setup/dataset.c setup/hardware.c setup/lengths.c setup/model_folder.c
  setup/placement.c setup/run.c
  train/dpo.c train/hyperparameters.c train/kto.c train/loop.c train/pipeline.c train/reward.c
  train/sampler.c train/sft.c train/trainer.c train/training_run.c
  ppo/advantages.c ppo/algorithm.c ppo/answer_length.c ppo/checkpoint.c ppo/collapse_monitor.c
  ppo/dynamic_sampling.c ppo/engines.c ppo/evaluation.c ppo/logging.c ppo/setup.c ppo/step.c
  ppo/train.c ppo/distill.c ppo/unsupervised.c ppo/update.c
  infer/builtin_prompts.c infer/chat.c infer/episodes.c infer/eval.c infer/generate.c
  infer/inference.c infer/policy_evaluation.c infer/score.c infer/streaming_decoder.c
  infer/turns.c
  output/checkpoint.c output/disk_space.c output/fingerprint.c output/output.c output/run_files.c
  output/run_state.c output/save_model.c output/sealed.c
  output/lineage.c output/model_card.c output/model_record.c setup/checkpoint_model.c train/best_model.c
  infer/best_of.c infer/comparison.c infer/pass_rates.c
  export/export.c export/gguf_vocabulary.c
  metrics/event_file.c metrics/manifest.c metrics/metrics_file.c metrics/sample_log.c
  metrics/mlflow_client.c metrics/mlflow_run.c metrics/provenance.c metrics/tensorboard.c
  metrics/tracker.c
  tools/data.c tools/estimate.c tools/selftest.c tools/selftest_trial.c tools/tokenize.c)
target_link_libraries(quartet_orchestrator PUBLIC
  quartet_actor quartet_critic quartet_ref quartet_reward quartet_examples quartet_hub)

pkg_check_modules(CURL REQUIRED IMPORTED_TARGET libcurl)
pkg_check_modules(NETTLE REQUIRED IMPORTED_TARGET nettle)
find_package(Threads REQUIRED)
target_include_directories(quartet_orchestrator SYSTEM PRIVATE ${DNNL_INCLUDE_DIR})
target_link_libraries(quartet_orchestrator PRIVATE
  PkgConfig::CURL PkgConfig::NETTLE Threads::Threads ${DNNL_LIBRARY})
