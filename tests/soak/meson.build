soak = executable(
  'soak',
  'crowd.cpp',
  'service.cpp',
  'soak_test.cpp',
  'usage.cpp',
  'usage_test.cpp',
  objects: conformance.extract_objects('scene.cpp'),
  dependencies: [test_support_dep, braid_dep, fmt_dep],
  override_options: ['optimization=0'],
)

test('soak-verdict', soak, args: '--gtest_filter=Verdict.*', suite: 'soak', timeout: 120)

under_loss = ['--loss', '50', '--', soak]
test('soak', netns, args: [under_loss, '--gtest_filter=Soak.Brief'], suite: 'soak', timeout: 600)
test(
  'soak-5000-clients',
  netns,
  args: [under_loss, '--gtest_filter=Soak.Full*'],
  suite: ['soak', 'full'],
  timeout: 900,
)
