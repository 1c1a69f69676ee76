on_shm = {'BRAID_DEVICES': 'shm'}

test('shm-link-contract', link_contract, env: on_shm, suite: 'shm', timeout: 300)

shm_probes = static_library('shm-probes', 'probes.cpp', include_directories: internal_includes)

test(
  'shm-link',
  executable(
    'shm-link-test',
    'attach_test.cpp',
    'bare.cpp',
    'peer_test.cpp',
    'ring_test.cpp',
    link_whole: shm_probes,
    dependencies: [link_rig_dep, test_support_dep],
    override_options: ['optimization=0'],
  ),
  env: on_shm,
  suite: 'shm',
  timeout: 600,
)

test(
  'shm-endpoint',
  executable(
    'shm-endpoint-test',
    'cost_test.cpp',
    'endpoint_test.cpp',
    link_whole: shm_probes,
    dependencies: [core_dep, test_support_dep],
    override_options: ['optimization=0'],
  ),
  env: on_shm,
  suite: 'shm',
  timeout: 900,
  is_parallel: false,
)

test('shm-conformance', conformance, args: '--gtest_filter=-*.Full*', env: on_shm, suite: 'shm', timeout: 900)
test(
  'shm-conformance-full',
  conformance,
  args: '--gtest_filter=*.Full*',
  env: on_shm,
  suite: ['shm', 'full'],
  timeout: 1800,
  is_parallel: false,
)

if is_variable('ofi_suite')
  test('shm-libfabric', ofi_suite, args: '--gtest_filter=-Sockets.*', env: on_shm, suite: 'shm', timeout: 900)
endif
