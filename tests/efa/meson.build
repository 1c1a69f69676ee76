if not efa_dep.found()
  subdir_done()
endif

test(
  'efa-rings',
  executable('efa-rings-test', 'rings_test.cpp', include_directories: internal_includes, dependencies: gtest_dep, override_options: ['optimization=0']),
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
  'link_test.cpp',
  'messages_test.cpp',
  'rdma_test.cpp',
  dependencies: efa_fixture_dep,
  override_options: ['optimization=0'],
)
efa_descriptors_test = executable('efa-descriptors-test', 'descriptors_test.cpp', dependencies: efa_fixture_dep, override_options: ['optimization=0'])

# Each run on the model: its name, its environment, and the arguments of on-model.
efa_runs = [
  ['link-verbs', {}, ['system', '--', efa_link_test]],
  ['link-direct', {}, ['65', '--', efa_link_test]],
  ['descriptors', {}, ['65', '--require', 'posts_direct', '--require', 'posts_by_libefa', '--', efa_descriptors_test]],
]
efa_full_runs = []

# A seed makes the device hostile. The model's counters must show that this path, and no other, did the work.
on_srd = {'BRAID_DEVICES': 'efa:efa_0'}
by_libefa = ['--require', 'posts_by_libefa', '--forbid', 'posts_direct']
by_braid = ['--require', 'posts_direct', '--forbid', 'posts_by_libefa']
over_srd = ['--require', 'srd_sends', '--require', 'reordered', '--forbid', 'ud_sends']
over_ud = ['--require', 'ud_sends', '--require', 'ud_drops', '--forbid', 'srd_sends']
with_reads = ['--require', 'rdma_reads', '--forbid', 'rdma_writes']
without_rdma = ['--forbid', 'rdma_reads', '--forbid', 'rdma_writes']

efa_forms = {
  'verbs': [on_srd, ['system', '--seed', '1', by_libefa, over_srd, with_reads]],
  'direct': [on_srd, ['65', '--seed', '2', by_braid, over_srd, '--require', 'rdma_reads']],
  'ud': [{'BRAID_DEVICES': 'efa:efa_0+mode=ud', 'RIG_LOSSY': '1'}, ['65', '--seed', '3', by_braid, over_ud]],
}
efa_other_devices = {
  'first-generation': [
    on_srd,
    ['65', '--seed', '4', '--caps', 'sub-cqs,no-read,no-write,no-wide-wqe,no-interrupts,no-rnr-retry'] + [by_libefa, over_srd, without_rdma],
  ],
  'direct-no-rdma': [on_srd, ['65', '--seed', '5', '--caps', 'no-read,no-write,no-wide-wqe', by_braid, over_srd, without_rdma]],
  'direct-read-only': [on_srd, ['65', '--seed', '6', '--caps', 'no-write,wide-ids', '--limits', 'batch=2', by_braid, over_srd, with_reads]],
  'verbs-on-65': [{'BRAID_DEVICES': 'efa:efa_0+path=verbs'}, ['65', '--seed', '7', by_libefa, over_srd, '--require', 'rdma_writes']],
}

foreach name, form : efa_forms + efa_other_devices
  efa_runs += [['contract-' + name, form[0], [form[1], '--', link_contract]]]
  if is_variable('conformance')
  endpoint_run = [['endpoint-' + name, form[0], [form[1], '--', conformance, '--gtest_filter=-*.Full*']]]
  if name in efa_forms
    efa_runs += endpoint_run
    efa_full_runs += [['endpoint-full-' + name, form[0], [form[1], '--', conformance, '--gtest_filter=*.Full*']]]
  else
    efa_full_runs += endpoint_run
  endif
  endif
endforeach

if is_variable('mpi_job')
  efa_job = [mpi_job.full_path(), mpi_preload, '--carried', 'efa=2000000', '--expect', 'one-sided passed']
  foreach name, form : efa_forms
    efa_runs += [['mpi-' + name, form[0], [form[1], '--', efa_job, all_parts]]]
  endforeach
endif

foreach set : [[['efa'], efa_runs], [['efa', 'full'], efa_full_runs]]
  foreach run : set[1]
    test(
      'efa-' + run[0],
      find_program('on-model'),
      args: [braid_tool, run[2]],
      env: run[1],
      depends: efa_model_lib,
      suite: set[0],
      is_parallel: false,
      timeout: 1800,
    )
  endforeach
endforeach
