# What C++ programmers expect of any library. None of it depends on the link.
habits_test = executable(
  'habits-test',
  'format_test.cpp',
  'host_names_test.cpp',
  'log_test.cpp',
  'moved_from_test.cpp',
  'timeouts_test.cpp',
  'values_test.cpp',
  'variables_test.cpp',
  dependencies: [test_support_dep, braid_dep, fmt_dep, dependency('dl')],
  override_options: ['optimization=0'],
)
test('habits', habits_test, env: {'BRAID_DEVICES': 'udp:lo'}, suite: 'habits', timeout: 300)
