if not dpdk_dep.found()
  subdir_done()
endif

netns = find_program(rigs / 'netns')
# Programs that link Braid statically find the module by the dynamic linker's search.
dpdk_search = {'LD_LIBRARY_PATH': meson.project_build_root() / 'driver' / 'dpdk'}

test(
  'dpdk-frames',
  executable('dpdk-frames-test', 'frames_test.cpp', 'port_test.cpp', dependencies: link_rig_dep),
  suite: 'dpdk',
  timeout: 120,
)

# For each rig: the options of netns, and the hosts' devices.
dpdk_rigs = {
  'af-packet': [['--mtu', '9000'], {'BRAID_DEVICES': 'dpdk:af_packet:wire0'}],
  'af-packet-lossy': [['--loss', '50'], {'BRAID_DEVICES': 'dpdk:af_packet:wire0', 'RIG_LOSSY': '1'}],
  'udp-peer': [['--no-offload'], {'RIG_DEVICES_0': 'dpdk:af_packet:wire0', 'RIG_DEVICES_1': 'udp:wire0'}],
  'af-xdp': [['--mtu', '3500'], {'BRAID_DEVICES': 'dpdk:af_xdp:wire0'}],
  'memif': [
    [],
    {
      # One socket in the rig's private folder, spelled two ways because the contract has both ends in one process.
      'RIG_DEVICES_0': 'dpdk:memif:/run/netns/memif+ip=10.9.0.1/24+mtu=9000',
      'RIG_DEVICES_1': 'dpdk:memif:/run/netns/./memif+ip=10.9.0.2/24+mtu=9000',
    },
  ],
}
foreach name, rig : dpdk_rigs
  test(
    'dpdk-link-' + name,
    netns,
    args: rig[0] + ['--', link_contract, '--gtest_filter=Contract.*'],
    env: rig[1] + dpdk_search,
    depends: dpdk_module,
    suite: 'dpdk',
    timeout: 300,
  )
endforeach

dpdk_test = executable('dpdk-test', 'dpdk_test.cpp', dependencies: link_rig_dep, override_options: ['optimization=0'])
test(
  'dpdk-driver',
  netns,
  args: ['--rails', '2', '--', dpdk_test],
  env: dpdk_search,
  depends: dpdk_module,
  suite: 'dpdk',
  timeout: 300,
)

host_eal_test = executable(
  'dpdk-host-eal-test',
  'host_eal_test.cpp',
  dependencies: [link_rig_dep, dpdk_dep],
  override_options: ['optimization=0'],
)
test(
  'dpdk-host-eal',
  netns,
  args: ['--', host_eal_test],
  env: dpdk_search,
  depends: dpdk_module,
  suite: 'dpdk',
  timeout: 300,
)

test(
  'dpdk-relocated',
  netns,
  args: ['--', files('relocated'), braid_tool, libbraid, dpdk_module],
  suite: 'dpdk',
  timeout: 300,
)
