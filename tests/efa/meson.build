if not efa_dep.found()
  subdir_done()
endif

test(
  'efa-rings',
  executable(
    'efa-rings-test',
    'rings_test.cpp',
    include_directories: internal_includes,
    dependencies: gtest_dep,
    override_options: ['optimization=0'],
  ),
  suite: 'efa',
  timeout: 120,
)

# Built only so that the linters see it; check-barriers compiles it for itself.
static_library('efa-ring-operations', 'ring_operations.cpp', include_directories: internal_includes)
foreach cpu : ['arm64'] + (host_machine.cpu_family() == 'x86_64' ? ['x86-64'] : [])
  test('efa-barriers-' + cpu, find_program('check-barriers'), args: cpu, suite: 'efa', timeout: 300)
endforeach

efa_fixture_deps = [link_rig_dep, test_support_dep]
efa_fixture_dep = declare_dependency(
  link_with: static_library('efa-fixture', 'model.cpp', dependencies: efa_fixture_deps),
  dependencies: efa_fixture_deps,
)
efa_link_test = executable(
  'efa-link-test',
  'immediates_test.cpp',
  'in_place_test.cpp',
  'link_test.cpp',
  'messages_test.cpp',
  'rdma_test.cpp',
  'sharing_test.cpp',
  dependencies: efa_fixture_dep,
  override_options: ['optimization=0'],
)
efa_endpoint_test = executable(
  'efa-endpoint-test',
  'endpoint_test.cpp',
  'failover_test.cpp',
  dependencies: efa_fixture_dep,
  override_options: ['optimization=0'],
)
efa_topology_test = executable(
  'efa-topology-test',
  'topology_test.cpp',
  dependencies: efa_fixture_dep,
  override_options: ['optimization=0'],
)
efa_gpu_topology_test = executable(
  'efa-gpu-topology-test',
  'gpu_topology_test.cpp',
  dependencies: efa_fixture_dep,
  override_options: ['optimization=0'],
)
efa_descriptors_test = executable(
  'efa-descriptors-test',
  'descriptors_test.cpp',
  dependencies: efa_fixture_dep,
  override_options: ['optimization=0'],
)

# The model's counters must show that the intended path, and no other, did the work.
by_libefa = ['--require', 'posts_by_libefa', '--forbid', 'posts_direct']
by_braid = ['--require', 'posts_direct', '--forbid', 'posts_by_libefa']
over_srd = ['--require', 'srd_sends', '--require', 'reordered', '--forbid', 'ud_sends']
over_ud = ['--require', 'ud_sends', '--require', 'ud_drops', '--forbid', 'srd_sends']
only_reads = ['--require', 'rdma_reads', '--forbid', 'rdma_writes']
without_rdma = ['--forbid', 'rdma_reads', '--forbid', 'rdma_writes']
on_srd = {'BRAID_DEVICES': 'efa:efa_0'}
on_ud = {'BRAID_DEVICES': 'efa:efa_0+mode=ud', 'RIG_LOSSY': '1'}
oldest = 'sub-cqs,no-read,no-write,no-wide-wqe,no-interrupts,no-rnr-retry'

# Name: the environment, and the arguments of on-model. A seed makes the device hostile.
efa_forms = {
  'verbs': [on_srd, ['system', '--seed', '1', by_libefa, over_srd, only_reads]],
  'direct': [on_srd, ['65', '--seed', '2', by_braid, over_srd, '--require', 'rdma_reads']],
  'ud': [on_ud, ['65', '--seed', '3', by_braid, over_ud, without_rdma]],
}
efa_other_forms = {
  'first-generation': [on_srd, ['65', '--seed', '4', '--caps', oldest, by_libefa, over_srd, without_rdma]],
  'direct-no-rdma': [
    on_srd,
    ['65', '--seed', '5', '--caps', 'no-read,no-write,no-wide-wqe', by_braid, over_srd, without_rdma],
  ],
  'direct-read-only': [
    on_srd,
    ['65', '--seed', '6', '--caps', 'no-write,wide-wqe,wide-ids', '--limits', 'batch=2', by_braid, over_srd, only_reads],
  ],
  'verbs-on-65': [
    {'BRAID_DEVICES': 'efa:efa_0+path=verbs'},
    ['65', '--seed', '7', by_libefa, over_srd, '--require', 'rdma_writes'],
  ],
}

both_paths = ['--require', 'posts_direct', '--require', 'posts_by_libefa']
efa_runs = {
  'link-verbs': [{}, ['system', '--', efa_link_test]],
  'link-direct': [{}, ['65', '--', efa_link_test]],
  'descriptors': [{}, ['65', both_paths, '--', efa_descriptors_test]],
  'topology': [{}, ['65', '--', efa_topology_test, '--gtest_filter=-*.Full*']],
  'gpu-topology': [{}, ['system', '--devices', '32', '--nodes', '2', '--gpus', '8', '--', efa_gpu_topology_test]],
  'full-topology': [{}, ['65', '--', efa_topology_test, '--gtest_filter=*.Full*']],
  'full-silent-device': [on_srd, ['65', '--', efa_endpoint_test, '--gtest_filter=*.Full*']],
  'counts-verbs': [on_srd, ['system', by_libefa, '--', efa_endpoint_test, '--gtest_filter=-*.Full*']],
  'counts-direct': [on_srd, ['65', by_braid, '--', efa_endpoint_test, '--gtest_filter=-*.Full*']],
  'shared-port': [{}, ['system', '--', shared_port_test, '--gtest_filter=SharedPortOnEfa.*']],
  'cost-verbs': [on_srd, ['system', by_libefa, '--', nic_cost_test]],
  'cost-direct': [on_srd, ['65', by_braid, '--', nic_cost_test]],
}
efa_needs = [efa_model_lib, gpu_model_lib]

# Runs whose names start with 'full' are in that suite.
foreach name, form : efa_forms + efa_other_forms
  rig = [form[1], name == 'direct' ? ['--require', 'rdma_writes'] : []]
  endpoint = (name in efa_forms ? 'endpoint-' : 'full-endpoint-') + name
  # A device without interrupts has to be polled, which costs more than that test allows.
  left_out = '*.Full*' + (name == 'first-generation' ? ':Waits.IdleCostsUnderOnePercentOfACore' : '')
  efa_runs += {
    'contract-' + name: [form[0], [rig, '--', link_contract]],
    endpoint: [form[0], [rig, '--', conformance, '--gtest_filter=-' + left_out]],
  }
endforeach
efa_runs += {
  'full-long-direct': [on_srd, ['65', '--seed', '8', by_braid, '--', conformance, '--gtest_filter=*.Full*']],
}

if is_variable('braid_preload')
  efa_needs += braid_provider
  efa_job = [mpi_job.full_path(), mpi_preload, '--carried', 'efa=2000000', '--expect', 'one-sided passed']
  all_checks = [mpi_checks, 'point-to-point', 'collectives', 'one-sided']
  foreach name, form : efa_forms
    efa_runs += {'mpi-' + name: [form[0], [form[1], '--', efa_job, '--', all_checks]]}
  endforeach
  efa_runs += {'variables': [{}, ['system', '--devices', '12', '--', ofi_variables_test, '--gtest_filter=OnEfa.*']]}
  efa_runs += {'full-libfabric-direct': [on_srd, ['65', '--seed', '9', by_braid, '--', ofi_suite]]}
endif

foreach name, run : efa_runs
  test(
    'efa-' + name,
    find_program('on-model'),
    args: [braid_tool, run[1]],
    env: run[0],
    depends: efa_needs,
    suite: name.startswith('full') ? ['efa', 'full'] : ['efa'],
    is_parallel: not name.startswith('mpi'),
    timeout: 1800,
  )
endforeach

if is_variable('ofi_kinds_test')
  test(
    'efa-ofi-kinds',
    ofi_rig,
    args: ['--hosts', '1', '--', files('on-model'), braid_tool, 'system', '--', ofi_kinds_test],
    env: on_srd,
    depends: efa_needs,
    suite: 'efa',
    timeout: 600,
  )
endif
