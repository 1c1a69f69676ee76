# Device memory. See docs/testing.md.
gpu_support = static_library(
  'gpu-support',
  'cuda.cpp',
  objects: conformance.extract_objects('scene.cpp'),
  dependencies: test_support_dep,
)
gpu_test_settings = {
  'link_with': gpu_support,
  'dependencies': [test_support_dep, braid_dep],
  'override_options': ['optimization=0'],
}

# This one also runs on a real GPU.
gpu_transfers = executable(
  'gpu-transfers',
  files('errors_test.cpp', 'reuse_test.cpp', 'transfers_test.cpp'),
  kwargs: gpu_test_settings,
)
gpu_stand_in_test = executable(
  'gpu-stand-in-test',
  files('copies_test.cpp', 'ipc_test.cpp', 'loading_test.cpp', 'nic_test.cpp'),
  kwargs: gpu_test_settings,
)

# The very objects of the conformance suite.
gpu_conformance = executable(
  'gpu-conformance',
  files('arena.cpp', 'interpose.cpp', 'placement.cpp'),
  objects: conformance.extract_all_objects(recursive: false),
  link_with: [allocation_counter, gpu_support],
  dependencies: [test_support_dep, braid_dep],
  override_options: ['optimization=1'],
)

if not is_variable('gpu_model_lib') or not efa_dep.found()
  subdir_done()
endif

# `braid efa-model` fails a run on any breach, and checks the counters. It serves shm and udp too.
with_gpu = ['--gpus', '1']
on_efa = [files('../efa/on-model'), braid_tool, '65', with_gpu, '--seed', '17']
on_stand_in = [braid_tool, 'efa-model', '--counters', with_gpu]
on_lossy_switch = [rigs / 'netns', '--hosts', '4', '--loss', '50', '--', on_stand_in]
by_nic = ['--require', 'device_bytes']
by_copies = ['--require', 'gpu_bytes_to_device', '--require', 'gpu_bytes_to_host']

# Name: the environment, the command, and what must have moved the device's bytes.
gpu_rigs = {
  'efa-auto': [on_srd, on_efa, [by_nic, by_copies]],
  # With BRAID_GPU, the choice of NICs does not ask CUDA.
  'efa-direct': [on_srd + {'BRAID_GPU_PATH': 'direct', 'BRAID_GPU': '0'}, on_efa, by_nic],
  'efa-staged': [on_srd + {'BRAID_GPU_PATH': 'staged'}, on_efa, [by_copies, '--forbid', 'device_bytes']],
  'shm': [on_shm, on_stand_in, by_copies],
  'udp-lossy': [{'BRAID_DEVICES': 'udp:wire0'}, on_lossy_switch, by_copies],
}

# The suites that move data, less the tests that spend their time on other things.
moving_data = ':'.join(
  'Messages.*:MultiReceive.*:Rma.*:OneSided.*:Batch*:Levels.*:Fence.*:Flush.*',
  'Matching.ATruncated*:Matching.AClaimed*:Deadlines.*:Close.*',
)

# Tests that open shm whatever the rig, and need CUDA IPC there.
by_ipc = 'OneSided.SmallAccessesOnOneHost*:OnShm.*'
# The direct path cannot reach managed memory, takes every region as pinned, and trusts a host region's kind.
not_direct = '*Managed*:*UnderAnOpenRegion:Freed.*:Errors.ARegionOfTheWrongKind*'
cannot_apply = {'efa-direct': [by_ipc, not_direct], 'efa-staged': [by_ipc], 'udp-lossy': ['OnShm.*']}

# Runs whose names start with 'full' are in that suite.
gpu_runs = {}
foreach name, rig : gpu_rigs
  left_out = ':'.join('*.Full*', cannot_apply.get(name, []))
  foreach side, hosts : {'first': '0', 'others': '1,2,3', 'all': '0,1,2,3'}
    env = rig[0] + {'RIG_GPU_HOSTS': hosts}
    command = [rig[1], rig[2], '--', gpu_conformance]
    gpu_runs += {
      '@0@-@1@'.format(name, side): [env, [command, '--gtest_filter=' + moving_data + '-' + left_out]],
      'full-@0@-@1@'.format(name, side): [env, [command, '--gtest_filter=-' + left_out]],
    }
  endforeach
  own = [rig[1], rig[2], '--', gpu_transfers]
  gpu_runs += {name + '-transfers': [rig[0], [own, '--gtest_filter=-' + left_out]]}
endforeach

staged = {'BRAID_GPU_PATH': 'staged'}
foreach name, run : {
  'copies-efa': [on_srd + staged, on_efa, 'Copies.*'],
  'copies-shm': [on_shm + staged, on_stand_in, 'Copies.*'],
  'copies-udp-lossy': [gpu_rigs['udp-lossy'][0], on_lossy_switch, 'Copies.*'],
  'ipc': [on_shm, on_stand_in, 'Ipc.*:Loading.*'],
  'nic': [on_srd, on_efa, 'OnEfa*:Loading.*'],
}
  gpu_runs += {name: [run[0], [run[1], '--', gpu_stand_in_test, '--gtest_filter=' + run[2]]]}
endforeach

# Not in the environment, where Meson would put the stand-in's folder first.
no_driver = 'LD_LIBRARY_PATH=' + meson.current_source_dir() / 'no-driver'
gpu_runs += {'no-driver': [{}, [no_driver, gpu_stand_in_test, '--gtest_filter=WithNoDriver.*']]}

foreach name, run : gpu_runs
  test(
    'gpu-' + name,
    find_program('env'),
    args: run[1],
    env: run[0],
    depends: [efa_model_lib, gpu_model_lib],
    suite: name.startswith('full') ? ['gpu', 'full'] : ['gpu'],
    timeout: 1800,
  )
endforeach

test(
  'planted-device-faults',
  find_program('../planted/device_faults.py'),
  args: meson.project_build_root(),
  depends: [gpu_transfers, gpu_stand_in_test, gpu_conformance, braid_tool, efa_model_lib, gpu_model_lib],
  suite: ['gpu', 'full'],
  timeout: 900,
)
