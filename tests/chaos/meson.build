chaos = executable(
  'chaos',
  files('audit.cpp', 'crew.cpp', 'faults.cpp', 'main.cpp', 'worker.cpp'),
  dependencies: [test_support_dep, braid_dep, fmt_dep],
  override_options: ['optimization=0'],
)

two_rails = [rigs / 'netns', '--rails', '2']
chaos_needs = []

# Name: BRAID_DEVICES, and the rig.
chaos_rigs = {
  'shm': ['shm', []],
  'udp': ['udp:wire0,udp:wire1', [two_rails, '--hosts', '4', '--']],
  'shm-and-udp': ['shm,udp:wire0', [two_rails, '--hosts', '2', '--']],
}
if dpdk_dep.found()
  chaos_needs += dpdk_module
  chaos_rigs += {'dpdk': ['dpdk:af_packet:wire0', [two_rails, '--hosts', '4', '--']]}
endif
if verbs_dep.found()
  chaos_rigs += {'verbs': ['', [rigs / 'softroce', '--loss', '0', '--reorder', '0', '--']]}
endif
if efa_dep.found() and not is_disabler(braid_tool)
  chaos_needs += efa_model_lib
  on_model = [files('../efa/on-model'), braid_tool, '65', '--devices', '2', '--seed', '1']
  chaos_rigs += {'efa': ['efa:efa_0,efa:efa_1', [on_model, '--require', 'rdma_writes', '--']]}
endif

foreach name, rig : chaos_rigs
  foreach form, seconds : {'': '0', '-long': '60'}
    test(
      'chaos-' + name + form,
      find_program('env'),
      args: [rig[1], chaos, seconds],
      env: {'BRAID_DEVICES': rig[0]},
      depends: chaos_needs,
      suite: form == '' ? 'chaos' : ['chaos', 'full'],
      timeout: 900,
    )
  endforeach
endforeach

if 'efa' in chaos_rigs
  test(
    'planted-process-faults',
    find_program('../planted/process_faults.py'),
    args: meson.project_build_root(),
    depends: [chaos, chaos_needs, braid_tool],
    suite: ['chaos', 'full'],
    timeout: 2400,
  )
endif
