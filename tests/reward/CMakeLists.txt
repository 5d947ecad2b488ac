quartet_test(test_checker_pool LIBRARIES quartet_reward)
quartet_test(test_graders LIBRARIES quartet_reward)
quartet_test(test_turns SOURCES ../e2e/mock_reward_server.c LIBRARIES test_program)
quartet_test_tool(render_observations LIBRARIES quartet_examples)
