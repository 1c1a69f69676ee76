if not verbs_dep.found()
  subdir_done()
endif

test(
  'verbs-deviceless',
  executable('verbs-deviceless-test', 'deviceless_test.cpp', dependencies: link_rig_dep, override_options: ['optimization=0']),
  suite: 'verbs',
  timeout: 60,
)

verbs_link_test = executable(
  'verbs-link-test',
  files('provider_test.cpp', 'setup_test.cpp', 'ud_test.cpp'),
  files('rc_copies_test.cpp', 'rc_memory_test.cpp', 'rc_test.cpp'),
  link_args: [
    '-Wl,--wrap=ibv_create_ah,--wrap=ibv_modify_qp,--wrap=ibv_reg_mr_iova2',
    '-Wl,--wrap=ibv_get_async_event,--wrap=ibv_dealloc_pd',
  ],
  link_with: allocation_counter,
  dependencies: link_rig_dep,
  override_options: ['optimization=0'],
)

verbs_endpoint_test = executable(
  'verbs-endpoint-test',
  'endpoint_test.cpp',
  dependencies: [test_support_dep, braid_dep],
  override_options: ['optimization=0'],
)

# The efa link runs it too.
nic_cost_test = executable(
  'nic-cost-test',
  'cost_test.cpp',
  link_with: allocation_counter,
  link_whole: shm_support,
  dependencies: [test_support_dep, braid_dep],
  override_options: ['optimization=0'],
)

# Each test from here on boots one guest, which keeps a core busy. Their priority has them start first, beside
# each other and not beside a test that needs every core.
in_guest = {'priority': 1, 'timeout': 1300}
endpoint_suites = find_program('endpoint-suites')

# These repeat at great length what other links check too, and take most of the guest's time.
lengthy = ':'.join(
  'Matching.AHundredThousand*',
  'Flood.MemoryLevelsOff*',
  'Flood.InjectedMessagesSurvive*',
  'Guest.SteadyTraffic*',
)
rc_suites = ['rc', '-*.Full*:' + lengthy, verbs_endpoint_test, nic_cost_test, conformance]
ud_suites = ['ud', 'Messages.*:Matching.*:Rma.*:Close.*-*.Full*:' + lengthy, conformance]

test(
  'verbs-link',
  find_program('link-suites'),
  args: [link_contract, verbs_link_test],
  suite: 'verbs',
  kwargs: in_guest,
)
test('verbs-rc', endpoint_suites, args: rc_suites, suite: 'verbs', kwargs: in_guest)
test('verbs-ud', endpoint_suites, args: ud_suites, suite: 'verbs', kwargs: in_guest)
if is_variable('ofi_suite')
  ofi_suites = ['rc', '*Waiting*:OnRoce.*', ofi_suite, ofi_variables_test]
  test('verbs-ofi', endpoint_suites, args: ofi_suites, suite: 'verbs', kwargs: in_guest)
endif

foreach mode, filter : {'rc': lengthy, 'ud': '-*.Full*'}
  test(
    'verbs-@0@-full'.format(mode),
    endpoint_suites,
    args: [mode, filter, conformance],
    suite: ['verbs', 'full'],
    kwargs: in_guest,
  )
endforeach
