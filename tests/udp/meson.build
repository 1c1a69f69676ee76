netns = find_program(rigs / 'netns')

foreach name, devices : {
  'loopback': 'udp:lo',
  'ipv6': 'udp:lo+ip=6+mtu=1500+paths=4',
  'no-offload': 'udp:lo+offload=off+mtu=9000',
}
  test('udp-link-' + name, link_contract, env: {'BRAID_DEVICES': devices}, suite: 'udp', timeout: 300)
endforeach

test(
  'udp-link-lossy',
  netns,
  args: ['--loss', '50', '--', link_contract],
  env: {'BRAID_DEVICES': 'udp:wire0', 'RIG_LOSSY': '1'},
  suite: 'udp',
  timeout: 300,
)

udp_test = executable(
  'udp-test',
  'interfaces_test.cpp',
  'port_range_test.cpp',
  'udp_test.cpp',
  dependencies: link_rig_dep,
  override_options: ['optimization=0'],
)
test(
  'udp-driver',
  netns,
  args: ['--rails', '2', '--', udp_test],
  suite: 'udp',
  timeout: 300,
)

udp_test_settings = {'dependencies': [test_support_dep, braid_dep, fmt_dep], 'override_options': ['optimization=0']}

rails_test = executable('rails-test', 'rails_test.cpp', kwargs: udp_test_settings)
on_two_rails = ['--rails', '2', '--mtu', '9000', '--', rails_test]
test('udp-rails', netns, args: on_two_rails + '--gtest_filter=-*.Full*', suite: 'udp', timeout: 600)
test(
  'udp-rails-throughput',
  netns,
  args: on_two_rails + '--gtest_filter=*.Full*',
  suite: ['udp', 'full'],
  is_parallel: false,
  timeout: 600,
)

routes_test = executable('routes-test', 'routes_test.cpp', kwargs: udp_test_settings)
test('udp-routes', netns, args: ['--rails', '2', '--', routes_test], suite: 'udp', timeout: 300)

aliases_test = executable('aliases-test', 'aliases_test.cpp', kwargs: udp_test_settings)
test('udp-aliases', netns, args: ['--rails', '2', '--', aliases_test], suite: 'udp', timeout: 300)

test(
  'udp-steering',
  executable(
    'steering-test',
    'steering_test.cpp',
    dependencies: [core_dep, gtest_dep],
    override_options: ['optimization=0'],
  ),
  suite: 'udp',
  timeout: 120,
)

# It has suites for dpdk and EFA too.
shared_port_test = executable('shared-port-test', 'shared_port_test.cpp', kwargs: udp_test_settings)
test('udp-shared-port', netns, args: ['--', shared_port_test, '--gtest_filter=SharedPort.*'], suite: 'udp', timeout: 300)

# The dpdk link runs it too.
ip_faults_test = executable('ip-faults-test', 'faults_test.cpp', kwargs: udp_test_settings)
test('udp-faults', netns, args: ['--', ip_faults_test], env: {'BRAID_DEVICES': 'udp:wire0'}, suite: 'udp', timeout: 300)

quick = '--gtest_filter=-*.Full*'
basics = '--gtest_filter=Addresses.*:Messages.*:Rma.*:Close.*-*.Full*'
foreach name, run : {
  'loopback': ['udp:lo', quick],
  'ipv6': ['udp:lo+ip=6+mtu=1500+paths=4', basics],
  'no-offload': ['udp:lo+offload=off+mtu=9000', basics],
}
  test('udp-conformance-' + name, conformance, args: run[1], env: {'BRAID_DEVICES': run[0]}, suite: 'udp', timeout: 900)
endforeach

foreach name, run : {
  'lossy': ['udp:wire0', ['--loss', '50'], quick],
  'rails': ['udp:wire0,udp:wire1', ['--rails', '2', '--loss', '10'], basics],
}
  test(
    'udp-conformance-' + name,
    netns,
    args: [run[1], '--hosts', '4', '--', conformance, run[2]],
    env: {'BRAID_DEVICES': run[0]},
    suite: 'udp',
    timeout: 900,
  )
endforeach

test(
  'udp-conformance-long',
  conformance,
  args: '--gtest_filter=*.Full*',
  env: {'BRAID_DEVICES': 'udp:lo'},
  suite: ['udp', 'full'],
  is_parallel: false,
  timeout: 1800,
)
