statistics_test = executable(
  'statistics-test',
  'inspection_test.cpp',
  'statistics_test.cpp',
  dependencies: [test_support_dep, core_dep],
  override_options: ['optimization=0'],
)
foreach name, run : {
  'udp': ['udp:lo', statistics_test, ['--gtest_filter=-*.AnotherUser*']],
  'shm': ['shm', statistics_test, ['--gtest_filter=-*.AnotherUser*:*.OnANetwork*']],
  'as-root': ['udp:lo', find_program(rigs / 'as-root'), [statistics_test, '--gtest_filter=*.AnotherUser*']],
}
  test('statistics-' + name, run[1], args: run[2], env: {'BRAID_DEVICES': run[0]}, suite: 'stat', timeout: 600)
endforeach

if is_disabler(braid_tool)
  subdir_done()
endif

stat_test = find_program('stat_test.py')
test('stat-command', stat_test, args: [build_root, 'Command'], depends: braid_tool, suite: 'stat', timeout: 600)
test(
  'stat-as-root',
  find_program(rigs / 'as-root'),
  args: [files('root_test.py'), build_root, 'AsRoot'],
  depends: braid_tool,
  suite: 'stat',
  timeout: 600,
)
if not is_disabler(efa_model_lib)
  test(
    'stat-efa',
    braid_tool,
    args: ['efa-model', '--fabric', 'test-stat', '--', stat_test.full_path(), build_root, 'OnEfa'],
    depends: efa_model_lib,
    suite: 'stat',
    timeout: 600,
  )
endif
if braid_group_dep.found()
  test('stat-groups', stat_test, args: [build_root, 'Groups'], depends: [braid_tool, launched], suite: 'stat', timeout: 600)
endif
if is_variable('braid_preload')
  test(
    'stat-stuck-mpi-job',
    find_program(rigs / 'netns'),
    args: ['--', stat_test.full_path(), build_root, 'StuckJob'],
    env: {'BRAID_DEVICES': 'udp:wire0'},
    depends: [braid_tool, braid_preload],
    suite: 'stat',
    is_parallel: false,
    timeout: 900,
  )
endif

capture_test = find_program('capture_test.py')
test(
  'capture',
  capture_test,
  args: [build_root, 'Udp', 'Dissector', is_disabler(efa_model_lib) ? [] : 'Efa'],
  depends: braid_tool,
  suite: 'stat',
  timeout: 600,
)
if dpdk_dep.found()
  test(
    'capture-dpdk',
    find_program(rigs / 'netns'),
    args: ['--', capture_test.full_path(), build_root, 'Dpdk'],
    depends: braid_tool,
    suite: 'stat',
    timeout: 600,
  )
endif
if verbs_dep.found()
  test(
    'capture-verbs',
    find_program(rigs / 'softroce'),
    args: ['--loss', '0', '--reorder', '0', '--', capture_test.full_path(), build_root, 'Verbs'],
    depends: braid_tool,
    suite: ['stat', 'full'],
    is_parallel: false,
    timeout: 700,
  )
endif
