install_test = find_program('install_test.py')

test('install-build', install_test, args: [meson.project_build_root(), 'ThisBuild'], suite: 'install', timeout: 600)

# Each of these builds Braid anew, from the latest commit.
foreach name, class : {'archive': 'Archive', 'subproject': 'Subproject'}
  test(
    'install-' + name,
    install_test,
    args: [meson.project_build_root(), class],
    suite: ['install', 'full'],
    is_parallel: false,
    timeout: 3600,
  )
endforeach

test(
  'install-services',
  find_program(rigs / 'netns'),
  args: ['--hosts', '3', '--loss', '20', '--no-offload', '--', files('services_test.py'), meson.project_build_root()],
  suite: 'install',
  timeout: 600,
)
