libefa_dep = dependency('libefa', required: false)
if is_disabler(efa_model_lib) or not libefa_dep.found()
  subdir_done()
endif

quick_to_build = ['optimization=0']
nic_lib = static_library(
  'efa-model-nic',
  'nic.cpp',
  dependencies: [test_support_dep, libefa_dep],
  override_options: quick_to_build,
)
nic_dep = declare_dependency(
  link_with: nic_lib,
  dependencies: [test_support_dep, libefa_dep, dependency('libibverbs'), dependency('dl')],
)
verbs_tests = executable(
  'efa-model-test',
  'breaches_test.cpp',
  'device_test.cpp',
  'dmabuf_test.cpp',
  'health_test.cpp',
  'hosts_test.cpp',
  'messages_test.cpp',
  'pins_test.cpp',
  'processes_test.cpp',
  'regions_test.cpp',
  'writes_test.cpp',
  dependencies: [nic_dep, cuda_calls_dep],
  override_options: quick_to_build,
  cpp_pch: gtest_pch,
)

with_newest = find_program('with-newest')
utilities = files('utilities-test')
runs = {
  'verbs': [verbs_tests, '--gtest_filter=-Breaches.*:Pins.*:Writes.*'],
  'verbs-newest': [with_newest, verbs_tests],
  'utilities': [find_program(utilities)],
  'utilities-newest': [with_newest, utilities],
  'rdma-core': [find_program('rdma-core-test')],
}
if libfabric_dep.found()
  provider_tests = executable(
    'efa-model-libfabric-test',
    'libfabric_test.cpp',
    dependencies: [nic_dep, libfabric_dep],
    override_options: quick_to_build,
  )
  runs += {'libfabric': [with_newest, provider_tests]}
endif

foreach name, run : runs
  test(
    'efa-model-' + name,
    run[0],
    args: run.get(1, []),
    env: {'LD_PRELOAD': efa_model_lib.full_path(), 'LD_LIBRARY_PATH': gpu_model_dir},
    depends: [efa_model_lib, gpu_model_lib],
    suite: 'efa-model',
    timeout: 600,
  )
endforeach

# For the tests of `braid efa-model`.
executable('breaker', 'breaker.cpp', dependencies: nic_dep, override_options: quick_to_build)
