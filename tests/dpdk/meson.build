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
  'udp-peer': [['--no-offload'], {'BRAID_DEVICES': 'dpdk:af_packet:wire0', 'RIG_DEVICES_1': 'udp:wire0'}],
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
    args: rig[0] + ['--', link_contract, '--gtest_filter=Contract.*:PortContract.*'],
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
  'dpdk-modelled-ports',
  netns,
  args: [
    ['--mtu', '9000', '--no-offload', '--'],
    executable(
      'dpdk-modelled-ports-test',
      'modelled_ports_test.cpp',
      'port_model.cpp',
      dependencies: [test_support_dep, braid_dep, dpdk_dep, fmt_dep],
      export_dynamic: true,
      override_options: ['optimization=0'],
    ),
  ],
  env: {'BRAID_DEVICES': 'udp:wire0+offload=off'},
  depends: dpdk_module,
  suite: 'dpdk',
  timeout: 300,
)

pci_test = executable(
  'dpdk-pci-test',
  'pci_test.cpp',
  dependencies: [link_rig_dep, dpdk_dep],
  override_options: ['optimization=0'],
)
# For each guest: its NIC, the driver that binds it, and whether it runs only in the full set.
foreach name, guest : {
  'virtio': ['virtio-net-pci', 'uio_pci_generic', false],
  'virtio-iommu': ['virtio-net-pci', 'vfio-pci', true],
  'e1000e': ['e1000e', 'uio_pci_generic', true],
  'e1000e-iommu': ['e1000e', 'vfio-pci', true],
  'vmxnet3': ['vmxnet3', 'uio_pci_generic', true],
}
  test(
    'dpdk-pci-' + name,
    find_program(rigs / 'pci'),
    args: [guest[0], guest[1], '--', files('pci-suites'), pci_test, braid_tool, guest[2] ? [link_contract] : []],
    env: dpdk_search,
    depends: dpdk_module,
    suite: guest[2] ? ['dpdk', 'full'] : 'dpdk',
    timeout: 600,
  )
endforeach

test(
  'dpdk-unprivileged',
  netns,
  args: ['--mtu', '9000', '--', files('unprivileged'), braid_tool, dpdk_module, libbraid, libbraid_group],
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

test(
  'dpdk-faults',
  netns,
  args: ['--', ip_faults_test],
  env: {'BRAID_DEVICES': 'dpdk:af_packet:wire0'},
  depends: dpdk_module,
  suite: 'dpdk',
  timeout: 300,
)

test(
  'dpdk-shared-port',
  netns,
  args: ['--', shared_port_test, '--gtest_filter=SharedPortOnDpdk.*'],
  depends: dpdk_module,
  suite: 'dpdk',
  timeout: 120,
)

# Each process spends a third of a second starting DPDK, so only the lossy switch gets the whole suite.
dpdk_basics = '--gtest_filter=Addresses.A*Bare*:Messages.*:Rma.A*Range*:Close.A*Injects*:ProgressThread.Moves*:Waits.Idle*:PeerDeath.AKillAmid*'
# A memif joins two hosts only, and having no interrupts it idles at more than 1% of a core.
not_on_memif = '*.AllToAll:*.AKillAmid*:*.Idle*'
on_memif = {
  'RIG_DEVICES_0': 'dpdk:memif:/run/netns/memif+ip=10.9.0.1/24',
  'RIG_DEVICES_1': 'dpdk:memif:/run/netns/memif+ip=10.9.0.2/24',
}
foreach name, run : {
  'af-packet-lossy': dpdk_rigs['af-packet-lossy'] + '--gtest_filter=-*.Full*',
  'udp-peer': dpdk_rigs['udp-peer'] + (dpdk_basics + '-*.Full*'),
  'af-xdp': dpdk_rigs['af-xdp'] + (dpdk_basics + '-*.Full*'),
  'memif': [[], on_memif, dpdk_basics + '-*.Full*:' + not_on_memif],
}
  test(
    'dpdk-conformance-' + name,
    netns,
    args: [run[0], '--hosts', '4', '--', conformance, run[2]],
    env: run[1],
    depends: dpdk_module,
    suite: 'dpdk',
    timeout: 1200,
  )
endforeach

if is_variable('mpi_job')
  # Two ranks on each host share its interface.
  test(
    'dpdk-mpi',
    netns,
    args: [
      ['--loss', '10', '--', mpi_job.full_path(), mpi_preload, '--ranks', '4', '--carried', 'dpdk=1000000'],
      ['--resent', '--expect', 'collectives passed', '--', mpi_checks, 'point-to-point', 'collectives'],
    ],
    env: {'BRAID_DEVICES': 'dpdk:af_packet:wire0'},
    depends: dpdk_module,
    suite: 'dpdk',
    is_parallel: false,
    timeout: 900,
  )
endif

# Not a test: the floor against which Braid over memif is measured.
executable('dpdk-bare-loop', 'bare_loop.cpp', dependencies: [dpdk_dep, fmt_dep])
