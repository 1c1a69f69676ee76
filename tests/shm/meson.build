on_shm = {'BRAID_DEVICES': 'shm'}

shm_support = static_library('shm-support', 'costs.cpp', 'faults.cpp', include_directories: internal_includes)

# The transport alone, under a fake message layer.
shm_transport_test = executable(
  'shm-transport-test',
  'admission_test.cpp',
  'attach_test.cpp',
  'buffered_copy_test.cpp',
  'connection_test.cpp',
  'crowd_test.cpp',
  'fake.cpp',
  'peer_test.cpp',
  'stream_test.cpp',
  'transport_cost_test.cpp',
  objects: core.extract_objects(driver_base_sources, device_memory_sources, shm_sources),
  link_with: allocation_counter,
  link_whole: shm_support,
  dependencies: [fmt_dep, test_support_dep],
  override_options: ['optimization=0'],
  cpp_pch: gtest_pch,
)
shm_endpoint_test = executable(
  'shm-endpoint-test',
  'cost_test.cpp',
  'endpoint_test.cpp',
  'fallback_test.cpp',
  'prompt_progress_test.cpp',
  'shortage_test.cpp',
  link_with: allocation_counter,
  link_whole: shm_support,
  dependencies: [core_dep, test_support_dep],
  override_options: ['optimization=0'],
)

# These run apart, so that an ordinary user sees that they were skipped.
need_root = '*AnotherUser*:*LeaveNoFileBehind'
foreach name, program : {'transport': shm_transport_test, 'endpoint': shm_endpoint_test}
  settings = {'env': on_shm, 'suite': 'shm', 'timeout': 900, 'is_parallel': name == 'transport'}
  test('shm-' + name, program, args: '--gtest_filter=-' + need_root, kwargs: settings)
  test(
    'shm-@0@-as-root'.format(name),
    find_program(rigs / 'as-root'),
    args: [program, '--gtest_filter=' + need_root],
    kwargs: settings,
  )
endforeach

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
