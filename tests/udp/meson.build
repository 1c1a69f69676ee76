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

test(
  'udp-driver',
  netns,
  args: ['--rails', '2', '--', executable('udp-test', 'udp_test.cpp', dependencies: link_rig_dep)],
  suite: 'udp',
  timeout: 300,
)
