if not verbs_dep.found()
  subdir_done()
endif

test(
  'verbs-deviceless',
  executable('verbs-deviceless-test', 'deviceless_test.cpp', dependencies: link_rig_dep, override_options: ['optimization=0']),
  suite: 'verbs',
  timeout: 60,
)

verbs_link_test = executable(
  'verbs-link-test',
  files('rc_test.cpp', 'setup_test.cpp', 'ud_test.cpp'),
  dependencies: link_rig_dep,
  override_options: ['optimization=0'],
)

# A guest keeps both cores busy, and takes ten seconds to start: each test here is one guest, and runs alone.
in_guest = {'suite': 'verbs', 'is_parallel': false, 'timeout': 900}
test('verbs-link', find_program('link-suites'), args: [link_contract, verbs_link_test], kwargs: in_guest)

verbs_endpoint_test = executable('verbs-endpoint-test', 'endpoint_test.cpp', dependencies: [test_support_dep, braid_dep], override_options: ['optimization=0'])
