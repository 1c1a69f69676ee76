if not verbs_dep.found()
  subdir_done()
endif

test(
  'verbs-deviceless',
  executable('verbs-deviceless-test', 'deviceless_test.cpp', dependencies: link_rig_dep),
  suite: 'verbs',
  timeout: 60,
)

verbs_link_test = executable(
  'verbs-link-test',
  files('rc_test.cpp', 'setup_test.cpp', 'ud_test.cpp'),
  dependencies: link_rig_dep,
)
