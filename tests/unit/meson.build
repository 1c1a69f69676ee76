rapidcheck_dep = cpp.find_library('rapidcheck', has_headers: 'rapidcheck.h', required: get_option('tests'))
if not rapidcheck_dep.found()
  subdir_done()
endif

unit_tests = executable(
  'unit-test',
  'containers_test.cpp',
  'golden_test.cpp',
  'limits_test.cpp',
  'nic_sender_test.cpp',
  'properties_test.cpp',
  'sender_test.cpp',
  'version1_test.cpp',
  'wire_test.cpp',
  cpp_args: '-DSTORED_DATA="@0@"'.format(meson.project_source_root() / 'tests/data/wire-v1'),
  dependencies: [core_dep, gtest_dep, rapidcheck_dep],
  override_options: ['optimization=0'],
  cpp_pch: gtest_pch,
)
test('unit', unit_tests, suite: 'unit', timeout: 300)

test('layers', find_program('check-layers'), suite: 'unit')
