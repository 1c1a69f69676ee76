# The conformance suite. Each link's folder runs it on its own rig; see docs/testing.md.
threaded_sources = files('progress_thread_test.cpp', 'scene.cpp', 'threads_test.cpp', 'waits_test.cpp')
conformance = executable(
  'conformance',
  threaded_sources,
  files(
    'addresses_test.cpp',
    'allocation_test.cpp',
    'atomics_test.cpp',
    'batches_test.cpp',
    'close_test.cpp',
    'completions_test.cpp',
    'deadlines_test.cpp',
    'flood_test.cpp',
    'guest_test.cpp',
    'levels_test.cpp',
    'limits_test.cpp',
    'matching_test.cpp',
    'messages_test.cpp',
    'multi_receive_test.cpp',
    'one_sided_test.cpp',
    'peer_death_test.cpp',
    'rma_test.cpp',
    'rpc_test.cpp',
    'serving_test.cpp',
    'settings_test.cpp',
  ),
  link_with: allocation_counter,
  dependencies: [test_support_dep, braid_dep],
  override_options: ['optimization=0'],
  cpp_pch: gtest_pch,
)

# The script builds this one, in a folder of its own.
executable(
  'conformance-threads',
  threaded_sources,
  '../sanitizers/race_test.cpp',
  dependencies: [test_support_dep, braid_dep],
  override_options: ['optimization=0'],
  build_by_default: false,
)
foreach link, devices : {'udp': 'udp:lo', 'shm': 'shm'}
  test(
    'tsan-' + link,
    find_program('tsan'),
    args: [meson.project_build_root() / 'tsan', '--gtest_brief=1'],
    env: {'BRAID_DEVICES': devices},
    suite: 'endpoint',
    timeout: 1200,
    is_parallel: false,
  )
endforeach
