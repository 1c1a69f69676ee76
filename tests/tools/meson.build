if is_disabler(braid_tool)
  subdir_done()
endif

test(
  'tools-measuring',
  executable(
    'perf-test',
    'perf_test.cpp',
    dependencies: [perf_dep, test_support_dep],
    override_options: ['optimization=0'],
  ),
  suite: 'tools',
  timeout: 300,
)

command_test = find_program('command_test.py')
build_root = meson.project_build_root()
classes = {'basics': 'Basics'}
if not is_disabler(efa_model_lib)
  classes += {'efa-model': 'EfaModel'}
  if is_variable('braid_preload')
    classes += {'preloading': 'Preloading'}
  endif
endif
foreach name, class : classes
  test(
    'tools-' + name,
    command_test,
    args: [build_root, class],
    depends: braid_tool,
    suite: 'tools',
    timeout: 600,
  )
endforeach

perf_command_test = find_program('perf_command_test.py')
foreach class : ['Perf'] + (libfabric_dep.found() ? ['Ofi'] : [])
  test(
    'tools-' + class.to_lower(),
    perf_command_test,
    args: [build_root, class],
    depends: braid_tool,
    suite: 'tools',
    is_parallel: false,
    timeout: 600,
  )
endforeach

test(
  'tools-lossy',
  find_program(rigs / 'netns'),
  args: ['--loss', '50', '--no-offload', '--', perf_command_test.full_path(), build_root, 'Lossy'],
  depends: braid_tool,
  suite: 'tools',
  timeout: 300,
)

test(
  'tools-perf-reports',
  perf_command_test,
  args: [build_root, 'Reports'],
  depends: braid_tool,
  suite: 'tools',
  timeout: 600,
)
if braid_group_dep.found()
  test(
    'tools-perf-launched',
    find_program(rigs / 'netns'),
    args: ['--loss', '10', '--', perf_command_test.full_path(), build_root, 'Launched'],
    depends: [braid_tool, gpu_model_lib],
    suite: 'tools',
    is_parallel: false,
    timeout: 600,
  )
endif

test(
  'probe',
  executable(
    'probe-test',
    'diagnosis_test.cpp',
    'probe_test.cpp',
    include_directories: internal_includes,
    objects: checking_lib.extract_objects('ping/diagnose.cpp', 'ping/icmp_probe.cpp'),
    dependencies: [braid_dep, fmt_dep, gtest_dep],
    override_options: ['optimization=0'],
  ),
  suite: 'tools',
  timeout: 300,
)

ping_test = [find_program('ping_test.py').full_path(), build_root]
selftest_test = [find_program('selftest_test.py').full_path(), build_root]
on_two_rails = [rigs / 'netns', '--rails', '2', '--']
checking_runs = {
  'ping-loopback': ping_test + 'Loopback',
  'ping-network': on_two_rails + ping_test + 'Network',
  'selftest-alone': selftest_test + 'Alone',
  'selftest-mishaps': selftest_test + 'Mishaps',
  'selftest-network': on_two_rails + selftest_test + 'Network',
}
if dpdk_dep.found()
  checking_runs += {'selftest-dpdk': on_two_rails + selftest_test + 'Dpdk'}
endif
if not is_disabler(efa_model_lib)
  on_model = [meson.project_source_root() / 'tests/efa/on-model', braid_tool.full_path()]
  checking_runs += {
    'ping-efa': on_model + ['system', '--devices', '2', '--'] + ping_test + 'Efa',
    'selftest-efa': on_model + ['65', '--require', 'posts_direct', '--'] + selftest_test + 'Efa',
  }
endif
if verbs_dep.found()
  checking_runs += {
    'ping-verbs': [rigs / 'softroce', '--loss', '0', '--reorder', '0', '--'] + ping_test + 'Verbs',
    'selftest-verbs': [rigs / 'softroce', '--loss', '2', '--reorder', '2', '--'] + selftest_test + 'Verbs',
  }
endif
foreach name, words : checking_runs
  in_guest = name.endswith('-verbs')
  test(
    name,
    find_program('env'),
    args: words,
    depends: [braid_tool, ping_pong],
    suite: in_guest ? ['tools', 'full'] : 'tools',
    is_parallel: not in_guest,
    timeout: 700,
  )
endforeach

if is_variable('braid_preload')
  test(
    'tools-run',
    find_program('run_test.py'),
    args: [build_root],
    depends: [braid_tool, braid_preload],
    suite: 'tools',
    timeout: 600,
  )
  test(
    'tools-gpu-nccl-verdict',
    find_program('gpu_test.py'),
    args: [build_root, 'NcclVerdict'],
    depends: [braid_tool, braid_preload, braid_provider],
    suite: 'tools',
    timeout: 600,
  )
endif

if not is_disabler(efa_model_lib)
  foreach class : ['Info', 'Perf', 'Selftest', 'Script']
    test(
      'tools-gpu-' + class.to_lower(),
      find_program('gpu_test.py'),
      args: [build_root, class],
      depends: [braid_tool, efa_model_lib, gpu_model_lib],
      suite: 'tools',
      timeout: 600,
    )
  endforeach
  test(
    'tools-gpu-rehearsal',
    find_program(meson.project_source_root() / 'scripts/test-gpu'),
    args: ['--stand-in', '--build', build_root],
    suite: ['tools', 'full'],
    timeout: 1800,
  )
endif
