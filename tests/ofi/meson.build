if not is_variable('braid_provider')
  subdir_done()
endif

# For any rig. It knows nothing of Braid but where the provider is.
# Its Sockets.* tests use udp on loopback whatever the rig, and Waiting* are those that sleep.
ofi_suite = executable(
  'ofi-test',
  files(
    'address_test.cpp',
    'completion_test.cpp',
    'info_test.cpp',
    'memory_test.cpp',
    'message_test.cpp',
    'objects_test.cpp',
    'station.cpp',
    'waiting_test.cpp',
  ),
  cpp_args: ['-DPROVIDER_DIRECTORY="@0@"'.format(provider_build_dir)],
  dependencies: [test_support_dep, libfabric_dep],
  override_options: ['optimization=0'],
  link_depends: provider_alias,
  cpp_pch: gtest_pch,
)

ofi_rig = find_program(rigs / 'netns')
libfabric_2 = files('with-libfabric-2')

foreach name, arguments : {
  'libfabric-1': ['--', ofi_suite],
  'libfabric-2-loss': ['--loss', '50', '--', libfabric_2, ofi_suite],
  'preload-libfabric-1': ['--hosts', '1', '--', files('preload_test.py'), braid_preload],
  'preload-libfabric-2': ['--hosts', '1', '--', libfabric_2, files('preload_test.py'), braid_preload],
}
  test(
    'ofi-' + name,
    ofi_rig,
    args: arguments,
    env: {'BRAID_DEVICES': 'udp:wire0'},
    suite: 'ofi',
    is_parallel: false,
    timeout: 900,
  )
endforeach

# A connected endpoint listens on the host's best interface, so these run only inside namespaces.
ofi_kinds_test = executable(
  'ofi-kinds-test',
  files('connected_test.cpp', 'datagram_test.cpp', 'lifetime_test.cpp', 'scalable_test.cpp', 'shared_receives_test.cpp'),
  objects: ofi_suite.extract_objects('station.cpp'),
  dependencies: [test_support_dep, libfabric_dep],
  override_options: ['optimization=0'],
  link_depends: provider_alias,
)
foreach name, run : {
  'udp-loss': ['udp:wire0', ['--loss', '30', '--', libfabric_2]],
  'shm': ['shm', ['--hosts', '1', '--']],
}
  test(
    'ofi-kinds-' + name,
    ofi_rig,
    args: [run[1], ofi_kinds_test],
    env: {'BRAID_DEVICES': run[0]},
    suite: 'ofi',
    timeout: 600,
  )
endforeach

# A program of its own, since it replaces malloc.
test(
  'ofi-shortage',
  ofi_rig,
  args: [
    ['--hosts', '1', '--'],
    executable(
      'ofi-shortage-test',
      'shortage_test.cpp',
      objects: ofi_suite.extract_objects('station.cpp'),
      dependencies: [test_support_dep, libfabric_dep],
      override_options: ['optimization=0'],
      link_depends: provider_alias,
    ),
  ],
  env: {'BRAID_DEVICES': 'shm'},
  suite: 'ofi',
  timeout: 600,
)

ofi_variables_test = executable(
  'ofi-variables-test',
  files('options_test.cpp', 'replacing.cpp', 'replacing_test.cpp', 'variables_test.cpp'),
  objects: ofi_suite.extract_objects('station.cpp'),
  cpp_args: ['-DPRELOAD="@0@"'.format(braid_preload.full_path())],
  dependencies: [test_support_dep, libfabric_dep],
  override_options: ['optimization=0'],
  link_depends: braid_preload,
)
foreach name, wrapper : {'1': [], '2': libfabric_2}
  test(
    'ofi-variables-libfabric-' + name,
    ofi_rig,
    args: ['--rails', '2', '--', wrapper, ofi_variables_test, '--gtest_filter=-On*'],
    suite: 'ofi',
    timeout: 300,
  )
endforeach

if not is_variable('gpu_model_lib')
  subdir_done()
endif
ofi_gpu_test = executable(
  'ofi-gpu-test',
  files('../gpu/cuda.cpp', 'gpu_options_test.cpp', 'gpu_transfers_test.cpp'),
  objects: [ofi_suite.extract_objects('station.cpp'), ofi_variables_test.extract_objects('replacing.cpp')],
  dependencies: [test_support_dep, libfabric_dep],
  override_options: ['optimization=0'],
  link_depends: braid_preload,
)
test(
  'ofi-gpu-udp',
  ofi_rig,
  args: ['--loss', '10', '--', libfabric_2, ofi_gpu_test, '--gtest_filter=-GpuOnEfa.*'],
  env: {'BRAID_DEVICES': 'udp:wire0', 'GPU_MODEL': 'gpus=2', 'LD_LIBRARY_PATH': gpu_model_dir},
  depends: gpu_model_lib,
  suite: 'ofi',
  timeout: 300,
)
if is_variable('efa_model_lib') and is_variable('braid_tool')
  test(
    'ofi-gpu-efa',
    find_program('../efa/on-model'),
    args: [braid_tool, '65', '--devices', '4', '--gpus', '2', '--', ofi_gpu_test, '--gtest_filter=-GpuOnUdp.*'],
    env: {'BRAID_DEVICES': 'efa:efa_0'},
    depends: [efa_model_lib, gpu_model_lib],
    suite: 'ofi',
    timeout: 300,
  )
endif
