simulator = static_library(
  'simulator',
  'attachment.cpp',
  'buffer.cpp',
  'cluster.cpp',
  'fabric.cpp',
  'fault_injector.cpp',
  'link.cpp',
  'local_connection.cpp',
  'local_transport.cpp',
  'loss_scenarios.cpp',
  'matching.cpp',
  'model.cpp',
  'model_audit.cpp',
  'model_steps.cpp',
  'node.cpp',
  'operations.cpp',
  'process.cpp',
  'process_state.cpp',
  'program.cpp',
  'rdma.cpp',
  'scenario.cpp',
  'stream.cpp',
  'tcp.cpp',
  'world.cpp',
  dependencies: core_dep,
  cpp_pch: pch,
)

sim_tests = executable(
  'sim',
  'seeds.cpp',
  'competition_test.cpp',
  'congestion_test.cpp',
  'connection_test.cpp',
  'exchange_test.cpp',
  'flood_test.cpp',
  'flows_test.cpp',
  'lifetime_test.cpp',
  'limits_test.cpp',
  'memory_test.cpp',
  'one_sided_test.cpp',
  'path_mtu_test.cpp',
  'program_test.cpp',
  'promptness_test.cpp',
  'rails_test.cpp',
  'scale_test.cpp',
  'sharing_test.cpp',
  'strangers_test.cpp',
  link_with: simulator,
  dependencies: [core_dep, gtest_dep],
  override_options: ['optimization=0'],
  cpp_pch: gtest_pch,
)

peers_benchmark = executable(
  'peers-benchmark',
  'peers_benchmark.cpp',
  objects: sim_tests.extract_objects('seeds.cpp'),
  link_with: simulator,
  dependencies: [core_dep, gtest_dep],
)
benchmark('sim-peers', peers_benchmark, timeout: 600)

foreach part, filter : {'programs': 'Programs.*', 'scenes': '-Programs.*'}
  arguments = ['--gtest_filter=' + filter]
  test('sim-' + part, sim_tests, args: arguments, suite: 'sim', timeout: 900)
  test(
    'sim-@0@-many-seeds'.format(part),
    sim_tests,
    args: arguments,
    env: {'SIM_SCALE': '10'},
    suite: ['sim', 'full'],
    timeout: 7200,
  )
endforeach
