link_rig = static_library('link-rig', 'rig.cpp', dependencies: [core_dep, gtest_dep])
link_rig_dep = declare_dependency(link_with: link_rig, dependencies: [core_dep, gtest_dep])

# What driver/link.hpp and driver/rdma.hpp promise. Each link's folder runs it on that link's rig.
link_contract = executable(
  'link-contract',
  'allocation_test.cpp',
  'datagram_test.cpp',
  'ports_test.cpp',
  'rdma_test.cpp',
  link_with: allocation_counter,
  dependencies: link_rig_dep,
)

test(
  'selection',
  executable(
    'selection-test',
    files('gpus_test.cpp', 'nic_choice_test.cpp', 'placement_test.cpp', 'ranking_test.cpp', 'selection_test.cpp'),
    dependencies: link_rig_dep,
    override_options: ['optimization=0'],
  ),
  suite: 'link',
  timeout: 120,
)
