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
classes = {'basics': 'Basics', 'perf': 'Perf'}
if libfabric_dep.found()
  classes += {'ofi': 'Ofi'}
endif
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
    depends: [braid_tool, ping_pong],
    suite: 'tools',
    is_parallel: name not in ['perf', 'ofi'],
    timeout: 600,
  )
endforeach

test(
  'tools-lossy',
  find_program(rigs / 'netns'),
  args: ['--loss', '50', '--no-offload', '--', command_test.full_path(), build_root, 'Lossy'],
  depends: braid_tool,
  suite: 'tools',
  timeout: 300,
)

perf_command_test = find_program('perf_command_test.py')
test(
  'tools-perf-reports',
  perf_command_test,
  args: [build_root, 'Reports', libfabric_dep.found() ? 'Ofi' : []],
  depends: braid_tool,
  suite: 'tools',
  timeout: 600,
)
if braid_group_dep.found()
  test(
    'tools-perf-launched',
    find_program(rigs / 'netns'),
    args: ['--loss', '10', '--', perf_command_test.full_path(), build_root, 'Launched'],
    depends: braid_tool,
    suite: 'tools',
    is_parallel: false,
    timeout: 600,
  )
endif
